#!/bin/sh
# The entry point of the stand-in for the PostgreSQL, Valkey and MinIO images. It does what the compose file asks of them.
set -e
case $1 in
  server) exec minio "$@" ;;
  postgres) ;;
  *) exec "$@" ;;
esac

export PGDATA=/var/lib/postgresql/data
as_nobody="setpriv --reuid nobody --regid nogroup --clear-groups"
if [ ! -e "$PGDATA/PG_VERSION" ]; then
  install -d -o nobody -m 700 "$PGDATA"
  echo "$POSTGRES_PASSWORD" >/tmp/password
  $as_nobody initdb --username "$POSTGRES_USER" --pwfile /tmp/password --auth scram-sha-256 --encoding UTF8
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  echo "create database $POSTGRES_USER" | $as_nobody postgres --single postgres
fi
exec $as_nobody postgres -h "*"
