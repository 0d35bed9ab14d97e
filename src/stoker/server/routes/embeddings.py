"""Embeddings and reranking."""

from fastapi import APIRouter

router = APIRouter(tags=["Embeddings"])
