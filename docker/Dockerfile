# One image for the servers, the scheduler and the commands.
ARG BASE=docker.io/library/python:3.15-slim
FROM ${BASE}

# PyTorch's own index has the CPU-only build. Empty means wherever pip is set up to look.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/nextbar/bin:$PATH PIP_NO_CACHE_DIR=1
COPY constraints.txt /src/
RUN python3 -m venv /opt/nextbar && pip install ${TORCH_INDEX:+--index-url $TORCH_INDEX} "$(grep '^torch==' /src/constraints.txt)"

COPY pyproject.toml README.md LICENSE /src/
COPY flows /src/flows
COPY tasks /src/tasks
COPY model /src/model
RUN pip install --constraint /src/constraints.txt '/src[postgres,cluster]' && rm -r /src

COPY docker/entrypoint.sh /usr/local/bin/entrypoint.sh
# Normalise the clone's line endings and permissions.
RUN sed -i 's/\r$//' /usr/local/bin/entrypoint.sh && chmod 755 /usr/local/bin/entrypoint.sh && chmod -R a+rX /opt/nextbar
# Open to any user id, because compose may run as the owner of the user's own directory.
RUN useradd --uid 1000 --home-dir /data nextbar && install -d -m 1777 /data /artifacts /files
# The kernel is compiled for the host's processor on first use, into the volume.
ENV HOME=/data USER=nextbar NEXTBAR_HOME=/data NUMBA_CACHE_DIR=/data/cache/numba
USER 1000
WORKDIR /data
ENTRYPOINT ["entrypoint.sh", "nextbar"]
