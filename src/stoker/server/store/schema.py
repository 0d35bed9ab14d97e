"""The store's tables. Version 1 had `items` and `responses`, and version 2 added the others.

A conversation is a chain of items, each named by a hash of its owner, its parent and its content.
So turns share all that they have in common, whether the client sends `previous_response_id` or its
whole history again, and storage grows with the conversation, not with its square. An item exists
only while all its ancestors do, and only while some response needs it.

A job is a batch or a background response. Each of its requests is a row of `lines` until it ends,
and from then on a chunk of the job's output file or error file. It is never both, nor neither.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

VERSION = 2

metadata = MetaData()

schema_version = Table("schema_version", metadata, Column("version", Integer, primary_key=True))

items = Table(
    "items",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("parent", ForeignKey("items.id"), index=True),
    Column("position", Integer, nullable=False),
    Column("content", Text, nullable=False),
)

responses = Table(
    "responses",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("owner", String(128), nullable=False),
    Column("stored_at", Double, nullable=False, index=True),
    # The end of the chain of its input and then its output, which starts at `input_count`.
    Column("last_item", ForeignKey("items.id"), index=True),
    Column("input_count", Integer, nullable=False),
    # A chain of one: the instructions and tools, which are long and seldom change between turns.
    Column("preamble", ForeignKey("items.id"), nullable=False, index=True),
    Column("body", Text, nullable=False),
)

files = Table(
    "files",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("owner", String(128), nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("purpose", String(32), nullable=False),
    Column("size", BigInteger, nullable=False),
    # Nobody sees it until it is whole.
    Column("whole", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

chunks = Table(
    "chunks",
    metadata,
    Column("file_id", ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    # That of the batch or the response.
    Column("id", String(64), primary_key=True),
    Column("owner", String(128), nullable=False, index=True),
    Column("kind", String(16), nullable=False),
    Column("endpoint", String(64), nullable=False),
    Column("status", String(16), nullable=False, index=True),
    Column("settings", Text, nullable=False),
    Column("models", Text, nullable=False, default="[]"),
    Column("input_bytes", BigInteger, nullable=False),
    Column("output_file_id", String(64)),
    Column("error_file_id", String(64)),
    Column("total", Integer, nullable=False, default=0),
    Column("completed", Integer, nullable=False, default=0),
    Column("failed", Integer, nullable=False, default=0),
    Column("prompt_tokens", BigInteger, nullable=False, default=0),
    Column("completion_tokens", BigInteger, nullable=False, default=0),
    Column("cached_tokens", BigInteger, nullable=False, default=0),
    Column("reasoning_tokens", BigInteger, nullable=False, default=0),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    # When a line of it was last leased, for taking turns.
    Column("served_at", Double, nullable=False, default=0),
    Column("cancelling_at", Double),
    Column("ended_at", Double),
    Column("deadline", Double, nullable=False),
    Column("kept_seconds", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

lines = Table(
    "lines",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("rank", LargeBinary, nullable=False),
    # As JSON, since PostgreSQL's text cannot hold every character.
    Column("custom_id", Text, nullable=False),
    Column("request", LargeBinary, nullable=False),
    Index("ix_lines_order", "job_id", "model", "rank", "number"),
)

leases = Table(
    "leases",
    metadata,
    Column("job_id", String(64), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("holder", String(64), nullable=False),
    Column("expires_at", Double, nullable=False),
    ForeignKeyConstraint(
        ["job_id", "number"], ["lines.job_id", "lines.number"], ondelete="CASCADE"
    ),
)


def owned(table: Table, owner: str, row_id: str) -> ColumnElement[bool]:
    """No id holds a NUL, and PostgreSQL would refuse to look for one."""
    return (table.c.owner == owner) & (false() if "\0" in row_id else table.c.id == row_id)
