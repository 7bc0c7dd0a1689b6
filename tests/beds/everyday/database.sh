# PostgreSQL with its data in the project. It refuses to run as root, or on a folder of another user's.
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1):$PATH
PGHOST=$(mktemp -d)
export PGHOST PGDATA=$PWD/data PGDATABASE=postgres
quietly initdb --no-sync --encoding=UTF8 --locale=C
trap 'quietly pg_ctl stop --mode=immediate; rm -r "$PGHOST"' EXIT
quietly pg_ctl start --log=log --options="-k $PGHOST -h ''"
psql -c 'create table prices as select generate_series(1, 1000) as price'
# A parallel query passes its rows through /dev/shm.
psql -At -c 'set parallel_setup_cost = 0; set min_parallel_table_scan_size = 0' -c 'select sum(price) from prices'
createdb copy
pg_dump | quietly psql copy
psql -At copy -c 'select count(*) from prices'
