"""Why a download failed, and what to do about it."""

import errno
import os

from huggingface_hub import errors

from stoker.catalog.blobs import DownloadError

MAKE_ROOM = "Free some space, or set HF_HOME to a folder on another disk."
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_CURES = {
    401: "Your token is not valid. Renew HF_TOKEN, or run `hf auth login`.",
    403: "In your token's settings on huggingface.co, let it read this repository, or gated ones.",
    404: "Check the spelling, and HF_ENDPOINT if that is set.",
    429: "That is a rate limit. Wait a few minutes, or set HF_TOKEN, as accounts have higher ones.",
}


def explain(error: BaseException) -> str:
    # The library reports most failures as a miss in its cache, with the real one as the cause.
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    # Xet's downloader gives the system's errors only as text.
    if full := [text for text in map(os.strerror, _FULL_DISK) if text in str(error)]:
        return f"{full[0]}. {MAKE_ROOM}"
    match error:
        case DownloadError():
            return str(error)
        case errors.HfHubHTTPError():
            return _explain_answer(error)
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set. Unset it for the first start."
        case errors.HFValidationError():
            return "no repository can have that name. Check the spelling."
        case OSError(strerror=str(reason), filename=path) if path:
            return f"{path} cannot be written: {reason}. Set HF_HOME to another folder."
        case _:
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            return f"{reason}. Check the connection and run the command again."


def _explain_answer(error: errors.HfHubHTTPError) -> str:
    status = error.response.status_code
    match error:
        case errors.GatedRepoError() if status == 403:
            return (
                "it is gated, and your account has no access yet. Accept its licence on "
                "huggingface.co, and wait for approval if that is needed."
            )
        case errors.GatedRepoError():
            return "it is gated. Accept its licence on huggingface.co, then set HF_TOKEN."
        case errors.RevisionNotFoundError():
            return "it has no such branch, tag or commit. Check what follows the @."
        case errors.DisabledRepoError():
            return "the hub has disabled it. Choose another model."
        case errors.RepositoryNotFoundError():
            return "there is no such model. Check the spelling, or set HF_TOKEN if it is private."
        case _:
            said = " ".join((error.server_message or error.response.reason_phrase).split())
            cure = _CURES.get(status, "Wait, and run the command again.")
            return f"{error.response.url.host} answered {status} ({said[:200].rstrip('.')}). {cure}"
