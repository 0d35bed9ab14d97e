"""Who may download, delete and unload models: nobody, unless the operator has said so."""

from typing import Literal

from fastapi import Request

from stoker.core.errors import StokerError
from stoker.runtime.manager import Manager
from stoker.server.keys import Keys, offered_keys


class NotAllowedError(StokerError):
    status = 403
    code = "management_not_allowed"


def management(request: Request) -> Literal["allowed", "off", "needs_admin_key"]:
    if not request.app.state.options.manage_models:
        return "off"
    return "allowed" if _is_admin(request) else "needs_admin_key"


def may_manage(request: Request) -> bool:
    return management(request) == "allowed"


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
