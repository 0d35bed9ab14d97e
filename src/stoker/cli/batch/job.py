"""One run of a job: begin it or take it up, compute what is left, and write the output."""

import time
from collections.abc import Iterator

from stoker.cli.batch.inputs import open_input
from stoker.cli.batch.order import Order, read_order
from stoker.cli.batch.progress import Progress, duration
from stoker.cli.batch.records import listed
from stoker.cli.batch.runner import Runner
from stoker.cli.batch.servers import Server, ServerChoice
from stoker.cli.batch.tally import Tally
from stoker.cli.batch.task import Task
from stoker.cli.batch.work_folder import WorkFolder, open_work_folder
from stoker.cli.batch.writers import Writer
from stoker.core.errors import InvalidRequestError, SettingsError, StokerError
from stoker.core.requests import Json

_AGAIN = "Run the same command again to go on."


def run_job(order: Order) -> Tally:
    order.check_output()
    progress, began = Progress(), time.monotonic()
    with open_input(order.source, order.encoding) as text:
        task, writer = read_order(order, text, progress.note)
        with open_work_folder(order.output.resolve()) as folder:
            job = Job(order, task, folder, progress)
            job.compute()
            tally = job.publish(writer)
    for remark in tally.remarks():
        progress.note(remark)
    failures = f" {tally.failed:,} failed: see their `error`." if tally.failed else ""
    took = duration(time.monotonic() - began)
    progress.note(f"Wrote {tally.lines:,} results to {order.output} in {took}.{failures}")
    return tally


class Job:
    def __init__(self, order: Order, task: Task, folder: WorkFolder, progress: Progress) -> None:
        self._order = order
        self._task = task
        self._folder = folder
        self._ledger = folder.ledger
        self._progress = progress
        self._recipe: Json = {}
        """What this run has settled so far of all that the results depend on."""

    def compute(self) -> None:
        self._order.check_output()  # Again, now that no other run can be writing it.
        self._require(self._task.recipe)
        choice = ServerChoice(self._folder, self._task.models, self._progress.note, self._require)
        with choice.connect(self._order.url, self._order.api_key) as server:
            versions = server.versions()
            self._require({"the model": versions})
            if not self._ledger.has_work:
                self._try_out(server)
            where = f"the server at {server.api.url}" if server.api.url else "a server of its own"
            verb = "Resuming" if self._ledger.has_work else "Starting"
            self._progress.note(f"{verb} the job with {', '.join(versions)}, on {where}.")
            self._run(server, versions)

    def publish(self, writer: Writer) -> Tally:
        tally = Tally()

        def rows() -> Iterator[Json]:
            for line, fields, result in self._ledger.results():
                row, failure = self._task.outcome(line, fields, result)
                tally.add(line, result, failure)
                yield row

        with self._folder.publishing(self._order.output.resolve()) as file:
            writer.write(file, self._task.columns, rows())
            self._order.check_output()  # Hours may have passed.
        return tally

    def _try_out(self, server: Server) -> None:
        if not (request := self._task.trial(server.ids)):
            return
        try:
            ignored = server.api.try_out(request)
        except InvalidRequestError as error:
            raise SettingsError(f"Every record would fail. {error}") from None
        except StokerError:  # Such as a full queue, which a batch waits out.
            return
        if ignored:
            self._progress.note(f"These parameters will have no effect: {listed(ignored)}.")

    def _run(self, server: Server, versions: Json) -> None:
        def request(fields: Json) -> Json:
            return self._task.request(fields, server.ids)

        def check_models() -> None:
            if server.versions() != versions:
                raise StokerError("The model's files changed while the job was running.")

        scratch = self._folder.path
        runner = Runner(self._ledger, server.api, self._progress, scratch, request, check_models)
        try:
            with self._progress.showing(self._ledger.total):
                runner.run()
        except StokerError as error:
            raise StokerError(f"{str(error).strip()} {_AGAIN}") from None

    def _require(self, facts: Json) -> None:
        """Results that were made under other facts are never mixed with new ones."""
        earlier = self._ledger.recipe
        changed = [name for name, value in facts.items() if earlier.get(name, value) != value]
        self._recipe |= facts
        if changed and self._ledger.has_work:
            what = f"{changed[0]} has changed since the job in {self._folder.path.name} began"
            if not self._order.overwrite:
                raise StokerError(
                    f"Old and new results would be mixed: {what}{_was(changed[0], earlier)}. "
                    "Change it back to go on, or add --overwrite to begin again."
                )
            self._progress.note(f"Beginning again, as {what}.")
        if changed or not earlier:
            self._ledger.begin(self._recipe, self._task.lines())
        elif facts.keys() - earlier.keys():
            self._ledger.recipe = earlier | facts


def _was(name: str, recipe: Json) -> str:
    return f" with {', '.join(recipe[name])}" if name.startswith("the model") else ""
