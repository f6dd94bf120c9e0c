# Stockade, git and the Claude agent. Add your own toolchain in an image that starts from this one.
# See docs/containers.md.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM node:22-bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && npm install --global @agentclientprotocol/claude-agent-acp@0.101.0 \
    && install --directory --owner node --group node /project
COPY --from=build /usr/local/bin/stockade /usr/local/bin/stockade
# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /project
CMD ["stockade", "doctor"]
