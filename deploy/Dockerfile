# An image with `codeact` and its server, for `codeact manifests --server`. From the top folder:
#   docker build -f deploy/Dockerfile -t registry.example.com/codeact-server .
ARG BASE=debian:trixie-slim

FROM ${BASE} AS python
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends ca-certificates python3-venv \
 && rm -rf /var/lib/apt/lists/*

FROM python AS build
COPY pyproject.toml README.md LICENSE /source/
COPY agents /source/agents
COPY executor_image /source/executor_image
COPY harness /source/harness
COPY proto /source/proto
RUN python3 -m venv /opt/codeact \
 && /opt/codeact/bin/pip install --no-cache-dir "/source[kubernetes,server]"

FROM python
COPY --from=build /opt/codeact /opt/codeact
ENV PATH=/opt/codeact/bin:/usr/bin:/bin CODEACT_CACHE=/tmp/cache
USER 65532:65532
CMD ["codeact", "serve", "--help"]
