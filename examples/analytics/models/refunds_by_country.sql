{{ config(materialized="table") }}

select orders.ship_to__country as country, count(*) as orders, count(refunds.order_id) as refunded
from {{ source("raw", "orders") }} orders
left join {{ source("raw", "refunds") }} refunds on refunds.order_id = orders.id
group by 1
