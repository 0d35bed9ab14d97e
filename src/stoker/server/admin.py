"""Who may download, delete and unload models: nobody, unless the operator has said so."""

from fastapi import Request

from stoker.core.errors import StokerError
from stoker.runtime.manager import Manager
from stoker.server.keys import Keys, offered_keys


class NotAllowedError(StokerError):
    status = 403
    code = "management_not_allowed"


def may_manage(request: Request) -> bool:
    return request.app.state.pool.manager is not None and _is_admin(request)


def require_manager(request: Request, verb: str) -> Manager:
    manager: Manager | None = request.app.state.pool.manager
    if manager is None:
        raise NotAllowedError(
            f"Requests may not {verb} models here. To let them, start Stoker with --manage-models."
        )
    if not _is_admin(request):
        raise NotAllowedError(
            f"Only an admin key may {verb} models. Send one that was given to --admin-key."
        )
    return manager


def _is_admin(request: Request) -> bool:
    keys: Keys = request.app.state.options.admin_keys
    if not keys:
        return not request.app.state.options.keys
    return any(map(keys.identify, offered_keys(request.headers)))
