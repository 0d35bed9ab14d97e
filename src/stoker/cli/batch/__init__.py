"""`stoker batch`: a file of requests or records, through a server's Batch API, to a file.

    INPUT ─▶ records ─▶ task ─▶ ledger ═ runner ═▶ /v1/batches
    OUTPUT ◀─ writers ◀─ task ◀────┘

`job.py` is the whole story in order.
"""
