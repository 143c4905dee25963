destinations:
  warehouse:
    service: duckdb
    config: {path: warehouse.duckdb}

connections:
  shop:
    service: files
    destination: warehouse
    config: {url: data/}
    tables:
      customers:
        primary_key: [id]
        columns: {email: hash, phone: block}
      orders:
        primary_key: [id]
