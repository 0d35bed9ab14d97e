"""Whether the server is up."""

from fastapi import APIRouter

from stoker.core.requests import Json

router = APIRouter(tags=["Status"])


@router.get("/health")
async def health() -> Json:
    return {"status": "ok"}
