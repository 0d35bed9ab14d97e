# Untested. Build from the repository's root: docker build -f deploy/Dockerfile -t stoker .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt hatch_build.py README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[cluster,otel,postgres]' \
    && useradd --uid 10001 --create-home --home-dir /data stoker

USER 10001
WORKDIR /data
VOLUME /data
ENV HOME=/data STOKER_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --start-period=10m --start-interval=5s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["stoker", "serve"]
