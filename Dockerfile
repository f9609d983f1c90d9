ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG RUNTIME=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Recorded in each decision's evidence.
ARG GPUGATE_COMMIT
RUN cargo build --release --locked --bin gpugate

FROM ${RUNTIME}
COPY --from=build /src/target/release/gpugate /usr/local/bin/gpugate
# By number, so that a kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gpugate"]
