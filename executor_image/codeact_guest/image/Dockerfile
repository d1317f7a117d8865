# The guest, on top of the layers that install.sh made: Python, gRPC and the steps' packages.
ARG BASE
FROM ${BASE}

ARG SOURCE_DIGEST
USER 0:0
COPY guest/ /opt/codeact/
WORKDIR /opt/codeact
# Under a name of ours, cloudpickle cannot clash with a version that the steps have.
RUN cp supervisor-packages/cloudpickle/cloudpickle.py codeact_guest/ \
 && python3 -m compileall -q codeact_guest codeact_proto \
 && python3 -m codeact_guest.manifest "${SOURCE_DIGEST}"
# Debian's /etc/profile gives a login shell another PATH, without pip's folder.
RUN mkdir -p /etc/profile.d && echo "PATH='/tmp/.home/.local/bin:${PATH}'" >/etc/profile.d/codeact.sh

LABEL codeact.source="${SOURCE_DIGEST}"
USER 65534:65534
HEALTHCHECK NONE
ENTRYPOINT []
CMD ["python3", "-m", "codeact_guest.supervisor"]
