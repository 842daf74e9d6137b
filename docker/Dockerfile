# Build from the repository's root. docs/docker.md has the commands for CPU and CUDA.

# Any Linux image with Python 3.14 or later and its venv module. CUDA builds of torch bring their
# own libraries, so the same base serves both.
ARG BASE=python:3.14-slim
FROM ${BASE}

ENV PATH=/opt/gpuvis/bin:$PATH

# torch comes first and alone, so that a change to gpuvis does not download it again.
ARG TORCH="torch torchvision"
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python3 -m venv /opt/gpuvis \
    && pip install --no-cache-dir --index-url "${TORCH_INDEX}" ${TORCH}

COPY . /tmp/source
RUN pip install --no-cache-dir /tmp/source \
    && rm -r /tmp/source \
    && install -d -m 1777 /out

# `docker run --user` may name a user that has neither a name nor a home, and libraries ask for both.
ENV HOME=/tmp USER=gpuvis
# Otherwise torch builds some CUDA kernels with a C compiler, which the image lacks.
ENV TORCH_DISABLE_NATIVE_JIT=1

USER 1000:1000
WORKDIR /out
# `docker stop` then acts like Ctrl-C. As process 1, Python would ignore SIGTERM.
STOPSIGNAL SIGINT
ENTRYPOINT ["gpuvis"]
CMD ["evaluate", "-o", "/out"]
