"""The store's database, with a transaction for each call."""

from contextlib import closing

from stoker.server.store.database import Database

DAY = 86400


def opened(engine):
    database = Database(engine, DAY)
    database.prepare()
    return closing(database)


def save(database, owner, stored):
    with database.transaction() as store:
        store.responses.save(owner, stored)


def load(database, owner, response_id, *, with_input):
    with database.transaction(only_reads=True) as store:
        return store.responses.load(owner, response_id, with_input=with_input)


def delete(database, owner, response_id):
    with database.transaction() as store:
        return store.responses.delete(owner, response_id)


def sweep(database):
    with database.transaction() as store:
        while store.sweep():
            pass
