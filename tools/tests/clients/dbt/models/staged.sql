SELECT id, customer, amount::numeric(10,2) AS amount, day FROM {{ ref('payments') }}
