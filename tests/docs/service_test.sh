#!/usr/bin/env bash
# service_test.sh SERVICE: uses the example service with curl, on loopback.

set -euo pipefail

service=$(realpath "$1")
cd "$(mktemp -d "${TEST_TMPDIR:-/tmp}/service.XXXXXX")"
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; rm -rf "$PWD"' EXIT
trap 'echo "[  FAILED  ] line $LINENO: $BASH_COMMAND"' ERR

passed() {
  echo "[       OK ] $1"
}

# Polls for at most 30 s.
await() {
  local deadline=$((SECONDS + 30))
  until "$@"; do
    ((SECONDS < deadline))
    sleep 0.01
  done
}

start() {
  rm -f addresses
  BATON_SLOTS=1 "$service" items.db server.pem 127.0.0.1:0 127.0.0.1:0 >addresses &
  pid=$!
  await test -s addresses
  read -r _ _ api _ admin <addresses
}

fetch() {
  curl --disable --silent --noproxy '*' --max-time 30 --cacert server.pem "${@:2}" "https://$1"
}

status_of() {
  fetch "$@" --output /dev/null --write-out '%{http_code}'
}

has_metric() {
  [[ $(fetch "$admin/metrics") =~ $1 ]]
}

refuses() {
  ! fetch "$api/items/1" --output /dev/null
}

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
  -addext subjectAltName=IP:127.0.0.1 -keyout - -out - >server.pem 2>/dev/null

[[ $("$service" items.db missing.pem :0 :0 2>&1 || true) == "service: missing.pem: "* ]]
[[ $("$service" no/items.db server.pem :0 :0 2>&1 || true) == "service: no/items.db: unable"* ]]
passed "names a file that it cannot use"

sqlite3 items.db "CREATE TABLE items (number INTEGER PRIMARY KEY, text);
  INSERT INTO items SELECT value, hex(randomblob(20)) FROM generate_series(100, 9999)"
start
[[ $(status_of "$api/items/1") == 404 ]]
[[ $(fetch "$api/items/1" --request PUT --data one) == stored ]]
[[ $(fetch "$api/items/1") == one ]]
passed "stores an item"

[[ $(status_of "$api/items/one") == 404 ]]
[[ $(status_of "$api/items/1" --request 'NOT HTTP') == 400 ]]
[[ $(status_of "$api/items/1" --request PUT --data "$(printf '%4097s' '')") == 413 ]]
[[ $(fetch "$api/items/1") == one ]]
passed "refuses bad requests"

fetch "$api/export/0" >plain
(($(wc -l <plain) == 5000))
[[ $(fetch "$api/export/0" --compressed --dump-header - --output unpacked) == *"Encoding: zstd"* ]]
cmp plain unpacked
passed "compresses a large reply"

backed_up() {
  [[ -f items.db.backup && $(sqlite3 -readonly items.db.backup 'SELECT text FROM items LIMIT 1') == one ]]
}
await backed_up
passed "backs up in the background"

# A hundred clients that each want milliseconds of the one slot.
sheds() {
  fetch "$api/export/[1-600]" --compressed --parallel --parallel-immediate --parallel-max 100 \
    --output /dev/null --write-out '%{http_code}\n' >codes 2>/dev/null
  (($(grep -cE '^(200|503)$' codes) == 600)) || exit 1
  grep -q 503 codes
}
await sheds
has_metric 'name="api"'
passed "sheds load, and answers every request"

mkfifo body
fetch "$api/items/2" --upload-file - --header Expect: --verbose <body >reply 2>sent &
client=$!
exec 3>body
# A handshake counts as running too, so first let the server get past that.
await grep -qs '^> PUT' sent
[[ $(status_of "$api/items/1") =~ 200|503 ]]
await has_metric 'serve_running\{name="api"\} 1'
kill -TERM "$pid"
await refuses
printf two >&3
exec 3>&-
wait "$client"
wait "$pid"
[[ $(<reply) == stored ]]
start
[[ $(fetch "$api/items/2") == two ]]
kill -TERM "$pid"
wait "$pid"
passed "finishes a request that began before the stop"
