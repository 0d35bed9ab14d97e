"""The tables of stored responses.

A conversation is a chain of items, each named by a hash of its owner, its parent and its content.
So turns share all that they have in common, whether the client sends `previous_response_id` or its
whole history again, and storage grows with the conversation, not with its square. An item exists
only while all its ancestors do, and only while some response needs it.
"""

from sqlalchemy import Column, Double, ForeignKey, Integer, MetaData, String, Table, Text

VERSION = 1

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
