# Runs in a database's guest, as `sh -c "<this file>" server STEP [ARGUMENT...]`. Only `claim` runs as root.
set -eu

home=/srv/database        # The volume.
data=$home/data
spool=$home/spool         # Finished WAL segments, until the gateway has stored them.
fetched=/var/tmp/wal      # Segments to replay, which the gateway has put here.
log=/var/tmp/postgres.log
export PGHOST=/var/tmp PGPORT=5433 PGDATABASE=postgres PGDATA=$data

# The template's own release makes a new cluster. An existing one keeps the release that made it.
version=$(cat "$data/PG_VERSION" 2>/dev/null || ls /usr/lib/postgresql | sort -n | tail -n 1)
PATH=/usr/lib/postgresql/$version/bin:$PATH

sql() { psql -XqAt -v ON_ERROR_STOP=1 "$@"; }

# Settings on the command line outrank all that a restored cluster brings with it.
serve() {
    archive_seconds=$1
    shift
    postgres -c listen_addresses=127.0.0.1 -c unix_socket_directories=$PGHOST -c ssl=off \
        -c hba_file=/var/tmp/pg_hba.conf -c log_min_messages=fatal -c log_min_error_statement=panic \
        -c fsync=on -c full_page_writes=on -c wal_level=replica -c wal_recycle=off \
        -c archive_mode=on -c "archive_timeout=$archive_seconds" \
        -c "archive_command=case %f in *.*) ;; *) ln -f %p $spool/%f && sync $spool ;; esac" \
        "$@" >$log 2>&1 </dev/null
}

fail() {
    grep -E 'FATAL|PANIC' $log | grep -v 'the database system is' | tail -n 3 >&2
    exit 1
}

case $1 in
claim)
    # The template's own server was baked into the image, so it is the same in every guest.
    for file in /var/lib/postgresql/*/main/postmaster.pid; do
        [ ! -f "$file" ] || kill -QUIT "$(head -n 1 "$file")" || true
    done
    install -d -m 700 -o postgres -g postgres $home $data $spool $fetched
    printf 'local all postgres peer\nlocal replication postgres peer\n' >/var/tmp/pg_hba.conf
    printf 'host all all 127.0.0.1/32 scram-sha-256\n' >>/var/tmp/pg_hba.conf
    # The process that it names went with the last machine, and another may have its number here.
    rm -f $data/postmaster.pid
    ;;
create)
    initdb --encoding=UTF8 --locale=C.UTF-8 --data-checksums --wal-segsize=4 --auth=reject --no-sync
    postgres --single -c exit_on_error=on -c fsync=off postgres >/dev/null <<'SQL'
CREATE ROLE owner LOGIN CREATEDB CREATEROLE
CREATE DATABASE main OWNER owner STRATEGY file_copy
SQL
    sync --file-system $data
    ;;
unpack)
    tar -xf - -C $data
    pg_verifybackup --no-parse-wal --quiet $data
    rm $data/backup_manifest
    sync --file-system $data
    ;;
replay)
    touch $data/recovery.signal
    replay() {
        serve 0 -c archive_mode=off -c hot_standby=off -c "restore_command=cp $fetched/%f %p" \
            -c recovery_target_timeline=current -c recovery_target_action=promote -c "recovery_target_time=$1" &
        until pg_isready -q; do
            kill -0 $! 2>/dev/null || return 1
            sleep 0.3
        done
    }
    # PostgreSQL finds a target only by meeting a later commit. With none, all of the archive is before it.
    replay "$2" || { grep -q 'recovery ended before configured recovery target' $log && replay ''; } || fail
    pg_ctl stop --silent --timeout=3600
    rm -rf $fetched $log
    ;;
serve)
    # After a crash recovery PostgreSQL 15 forgets archive_timeout until its next checkpoint. A reload reminds it.
    while sleep "$2"; do pg_ctl reload --silent 2>/dev/null || true; done &
    until serve "$2"; do sleep 1; done
    ;;
wait)
    until pg_isready -q; do
        ! grep -E 'FATAL|PANIC' $log 2>/dev/null | grep -qv 'the database system is' || fail
        sleep 0.3
    done
    ;;
password)
    # It comes as a SCRAM verifier, so the guest never has the password itself.
    verifier=$(cat)
    sql >/dev/null <<SQL
ALTER ROLE owner LOGIN PASSWORD '$verifier' VALID UNTIL 'infinity';
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'owner';
SQL
    ;;
switch)
    segment=$(sql -c 'SELECT pg_walfile_name(pg_switch_wal())')
    while [ -e "$data/pg_wal/archive_status/$segment.ready" ]; do sleep 0.05; done
    ;;
backup)
    exec pg_basebackup --pgdata=- --format=tar --wal-method=none --checkpoint=fast
    ;;
read-all)
    # Reading every row checks the checksum of every page that holds one.
    pg_dumpall --no-sync >/dev/null
    ;;
stop)
    pg_ctl stop --silent --mode=fast
    ;;
esac
