{{ config(materialized='table', indexes=[{'columns': ['customer']}]) }}
SELECT customer, sum(amount) AS total FROM {{ ref('staged') }} GROUP BY 1
