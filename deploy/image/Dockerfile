# Used by ./build, which lays out `root` and `volume`.
FROM scratch
COPY root /
# A new volume takes its owner from the directory that it covers.
COPY --chown=65532:65532 volume /var/lib/sandgate
COPY --chown=65532:65532 volume /run/sandgate
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib SANDGATE_GUEST_BINARY=/usr/local/bin/sandgate-guest
USER 65532:65532
EXPOSE 7464
LABEL org.opencontainers.image.title=Sandgate org.opencontainers.image.licenses=MIT
ENTRYPOINT ["/usr/local/bin/sandgate-controller"]
CMD ["serve"]
