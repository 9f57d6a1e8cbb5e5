# From the repository's root, on any system:
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/image/Dockerfile .

# Any Debian with Rust and gcc.
ARG RUST_IMAGE=docker.io/library/rust:1-slim-bookworm

FROM scratch AS settings
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib SANDGATE_GUEST_BINARY=/usr/local/bin/sandgate-guest
USER 65532:65532
EXPOSE 7464
LABEL org.opencontainers.image.title=Sandgate org.opencontainers.image.licenses=MIT
ENTRYPOINT ["/usr/local/bin/sandgate-controller"]
CMD ["serve"]

# For ./build, which lays out `root` and `volume`. It comes before the compiler's stage, since a
# builder without BuildKit runs every stage up to its target.
FROM settings AS prebuilt
COPY root /
# A new volume takes its owner from the directory that it covers.
COPY --chown=65532:65532 volume /var/lib/sandgate
COPY --chown=65532:65532 volume /run/sandgate

# It runs on the builder's own CPU and cross-compiles, so no platform needs emulation.
FROM --platform=${BUILDPLATFORM:-linux} ${RUST_IMAGE} AS compile
ARG TARGETARCH
ARG PROFILE=release
WORKDIR /source
COPY deploy/image/compile deploy/image/
RUN deploy/image/compile tools
COPY Cargo.toml Cargo.lock LICENSE ./
COPY proto proto
COPY client client
COPY controller controller
COPY src src
COPY deploy/image/build deploy/image/
RUN deploy/image/compile programs /layout

FROM settings
COPY --from=compile /layout/root /
COPY --from=compile --chown=65532:65532 /layout/volume /var/lib/sandgate
COPY --from=compile --chown=65532:65532 /layout/volume /run/sandgate
