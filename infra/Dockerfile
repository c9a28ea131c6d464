# From the repository's root: docker build -f infra/Dockerfile -t handoff .
# The full image has the compiler that better-sqlite3 needs when it cannot fetch a prebuilt binary.
FROM node:24-bookworm AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts && npm rebuild better-sqlite3
COPY . .
# The image has every adapter's SDK, since nobody can add one to it later.
RUN npm run build \
 && for sdk in @kubernetes/client-node e2b; do \
      npm pkg set "dependencies.$sdk=$(node -p "require('./package.json').peerDependencies['$sdk']")" || exit; \
    done \
 && npm pkg delete devDependencies peerDependencies peerDependenciesMeta \
 && npm prune --ignore-scripts

FROM node:24-bookworm-slim
# tini reaps what actions leave behind, and passes SIGTERM on.
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap ca-certificates git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o node -g node -m 700 /var/lib/handoff \
 && ln -s /app/dist/handoff.js /usr/local/bin/handoff
COPY --from=build /app/package.json /app/package.json
COPY --from=build /app/node_modules /app/node_modules
COPY --from=build /app/dist /app/dist
USER node
WORKDIR /var/lib/handoff
ENV NODE_ENV=production HANDOFF_HOME=/var/lib/handoff
VOLUME /var/lib/handoff
EXPOSE 8080
ENTRYPOINT ["tini", "--", "handoff"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8080"]
