# From the top of a checkout:
#   docker build -f deploy/container/Dockerfile -t plimsoll:0.1.0 .
# CUDA 12 serves every card from Pascal on. --build-arg CUDA_VERSION=13.0.1 chooses another toolkit,
# and --build-arg BACKEND=cpu none. This builds the wheel instead, on any host with Docker:
#   docker build -f deploy/container/Dockerfile --target wheel --output build-wheel .
ARG BACKEND=cuda
ARG CUDA_VERSION=12.9.1

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04 AS toolkit

# The build is on Debian 12, whose libraries Plimsoll is written against.
FROM debian:12 AS tools-cpu
ENV PACKAGE_OPTIONS=-DPLIMSOLL_CUDA=OFF

FROM debian:12 AS tools-cuda
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/
# NCCL is not taken from NVIDIA's image, where it varies or is absent: ./dev fetches a pinned one.
ENV PACKAGE_OPTIONS=-DPLIMSOLL_CUDA=ON

FROM tools-${BACKEND} AS build
# With .git, since the commit is part of the version that workers must share.
COPY . /source
RUN --mount=type=cache,target=/root/.cache/ccache /source/dev package $PACKAGE_OPTIONS

FROM tools-${BACKEND} AS build-wheel
COPY . /source
RUN --mount=type=cache,target=/root/.cache/ccache /source/dev wheel $PACKAGE_OPTIONS

FROM scratch AS wheel
COPY --from=build-wheel /source/build-wheel/*.whl /

FROM debian:12-slim
# curl is for health checks, and without ibverbs-providers NCCL takes TCP in place of InfiniBand or
# RoCE. The secrets that the package makes must not be shared by every container.
RUN --mount=from=build,source=/source/build-package,target=/package \
    useradd --uid 7470 --user-group --home-dir /var/cache/plimsoll --shell /usr/sbin/nologin plimsoll \
    && apt-get update \
    && apt-get install -y --no-install-recommends curl ibverbs-providers /package/plimsoll_*.deb \
    && rm -r /etc/plimsoll /var/lib/apt/lists/* \
    && install -d -o plimsoll -g plimsoll /var/cache/plimsoll
# NVIDIA_VISIBLE_DEVICES stays unset, or a container that was given no GPU would see them all.
ENV XDG_CACHE_HOME=/var/cache/plimsoll \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 7470:7470
EXPOSE 7470 7480
ENTRYPOINT ["plimsoll"]
CMD ["--help"]
