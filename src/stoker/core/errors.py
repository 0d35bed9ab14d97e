"""Every failure that Stoker explains. A message names the cause and, if it can, the cure."""


class StokerError(Exception):
    """A failure whose message is fit to show to a user."""

    status = 500
    code = "internal_error"
    retry_after: int | None = None
    """The seconds after which the same request may well succeed."""

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class SettingsError(StokerError):
    """The server cannot start as it was asked to."""


class InvalidRequestError(StokerError):
    status = 400
    code = "invalid_request"


class ContextLengthError(InvalidRequestError):
    code = "context_length_exceeded"

    def __init__(self, limit: int, count: int, *, param: str, images: int = 0) -> None:
        """`images` is how many of the tokens stand for images."""
        hint = (
            f" Images take {images} of them, and may take fewer with `detail: low`."
            if images
            else ""
        )
        # Agents match the first sentence to start compacting their history.
        super().__init__(
            f"This model's maximum context length is {limit} tokens. However, the prompt has "
            f"{count} tokens, which leaves no room for a reply. Please shorten it.{hint}",
            param=param,
        )
        self.limit = limit
        self.count = count


class UnreadableImageError(InvalidRequestError):
    """Its message is to follow the image's name, and has no full stop."""


class ModelNotFoundError(StokerError):
    status = 404
    code = "model_not_found"


class ModelError(StokerError):
    """A model cannot be fetched, read or run."""

    code = "model_unavailable"


class UnsupportedModelError(ModelError):
    """The model is sound, but uses something that this back end does not implement."""


class BackendUnavailableError(ModelError):
    """This back end is not installed, or does not work on this machine."""


class NoSuchModelError(ModelError):
    """What the operator named does not exist, or cannot be downloaded."""


class OutOfMemoryError(ModelError):
    status = 503
    code = "insufficient_memory"


class NonFiniteVectorsError(ModelError):
    """The model may still do for other texts."""


class WorkerLostError(StokerError):
    status = 503
    code = "worker_lost"
    retry_after = 1


class CrashedInRequestError(WorkerLostError):
    """The worker held this request when it was lost, so the request may be the cause."""


class GaveWayError(StokerError):
    """A request of low priority was dropped or not begun, for the sake of another's."""

    status = 503
    code = "gave_way"
    retry_after = 2


class NonFiniteLogitsError(StokerError):
    code = "non_finite_logits"


class ShuttingDownError(StokerError):
    status = 503
    code = "shutting_down"
    retry_after = 1

    def __init__(self) -> None:
        super().__init__("This server is shutting down. Send the request again.")


class ClientTooSlowError(StokerError):
    status = 408
    code = "client_too_slow"

    def __init__(self) -> None:
        super().__init__(
            "The reply was stopped, as the client had fallen far behind in reading it."
        )


def gibibytes(count: int) -> str:
    return f"{count / 2**30:.2f} GiB"
