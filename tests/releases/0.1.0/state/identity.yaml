format: 1
name: kitchen
server: "http://127.0.0.1:42683"
token_hash: "b2cb62bbdbbdd6bc"
credential: "d7a31ed08045e30518d520f5ecfab8ff8519c912f3415ea05dbf34a6019da900"
