CREATE TABLE orders (
    id text PRIMARY KEY,
    email text NOT NULL,
    item text NOT NULL,
    status text NOT NULL DEFAULT 'delivered'
);

INSERT INTO orders (id, email, item) VALUES
    ('A101', 'ada@example.com', 'kettle'),
    ('A102', 'ada@example.com', 'lamp'),
    ('B201', 'bo@example.com', 'scarf'),
    ('B202', 'bo@example.com', 'radio'),
    ('C301', 'cy@example.com', 'tent'),
    ('C302', 'cy@example.com', 'stove');
