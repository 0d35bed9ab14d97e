"""How much one API key may keep in the store."""

from stoker.core.errors import StokerError
from stoker.core.sizes import in_words
from stoker.server.store.records import Holdings

MOST_FILES = MOST_BATCHES = 10_000
MOST_UNFINISHED_JOBS = 1000


class OverQuotaError(StokerError):
    status = 507
    code = "storage_quota_exceeded"


def check_room_for_file(held: Holdings, size: int, most_bytes: int) -> None:
    if held.files >= MOST_FILES:
        raise OverQuotaError(f"This key has {MOST_FILES:,} files, the most it may. Delete some.")
    if held.bytes + size > most_bytes:
        raise OverQuotaError(
            f"This needs {in_words(size)}, and this key's files and jobs already take "
            f"{in_words(held.bytes)} of its {in_words(most_bytes)}. Delete some files, or start "
            "Stoker with a larger --storage-per-key."
        )


def check_room_for_job(held: Holdings, size: int, most_bytes: int, *, is_batch: bool) -> None:
    if held.unfinished_jobs >= MOST_UNFINISHED_JOBS:
        raise OverQuotaError(
            f"This key has {MOST_UNFINISHED_JOBS:,} unfinished batches and background responses, "
            "the most it may. Wait for some, or put many requests in one batch."
        )
    if is_batch and held.batches >= MOST_BATCHES:
        raise OverQuotaError(
            f"This key has {MOST_BATCHES:,} batches, the most it may. Delete some."
        )
    check_room_for_file(held, size, most_bytes)
