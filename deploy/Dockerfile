# From the repository's root:  docker build -f deploy/Dockerfile -t opsmith:0.2.0 .
# One image serves every role. For a GPU, NVIDIA's container runtime adds the driver.
FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN scripts/setup && scripts/bundle /opsmith.tar && tar -xf /opsmith.tar -C /opt

FROM debian:12-slim
COPY --from=build /opt/opsmith /opt/opsmith
RUN install -d -o 65532 -g 65532 /data
ENV PATH=/opt/opsmith/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
WORKDIR /data
EXPOSE 7440 7441
ENTRYPOINT ["opsmith"]
CMD ["--help"]
