#!/bin/sh
# Gives both servers and their clients one password: PREFECT_PASSWORD, else a random one kept in the home.
set -eu
if [ -z "${PREFECT_PASSWORD:-}" ]; then
  [ -s "$NEXTBAR_HOME/password" ] || python3 -I -c 'from tasks.servers.addresses import get_server_credentials; get_server_credentials()'
  PREFECT_PASSWORD=$(cat "$NEXTBAR_HOME/password")
fi
export PREFECT_API_AUTH_STRING="$PREFECT_PASSWORD" PREFECT_SERVER_API_AUTH_STRING="$PREFECT_PASSWORD"
# MLflow's login needs a user, and Prefect's does not.
case $PREFECT_PASSWORD in *:*) login=$PREFECT_PASSWORD ;; *) login=nextbar:$PREFECT_PASSWORD ;; esac
export NEXTBAR_SERVER_PASSWORD="$login" MLFLOW_TRACKING_USERNAME="${login%%:*}" MLFLOW_TRACKING_PASSWORD="${login#*:}"
# Docker passes the host's proxy to every container, and it must not see the password.
no_proxy=${no_proxy:-${NO_PROXY:-localhost}}
[ "$no_proxy" = '*' ] || no_proxy=prefect,mlflow,$no_proxy
export no_proxy NO_PROXY="$no_proxy"
exec "$@"
