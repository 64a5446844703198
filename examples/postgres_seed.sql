create schema crm;
create table crm.accounts as select n id, 'Account ' || n as name from generate_series(1, 50) n;
create table crm.contacts as select n id, 1 + n % 50 account_id from generate_series(1, 200) n;
create table crm.sessions as select n id, md5(n::text) token from generate_series(1, 10) n;

create schema tracking;
create table tracking.page_views as
select n id, timestamptz '2025-01-01 00:00Z' + n * interval '1 hour' happened_at
from generate_series(0, 31 * 24 - 1) n;
create table tracking.clicks as select * from tracking.page_views where id % 2 = 0;
