-- Safe to run again, and from several processes at once.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS categories (
    id     INTEGER PRIMARY KEY,
    parent INTEGER REFERENCES categories,
    name   TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS shops (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS favourites (
    user TEXT,
    shop INTEGER REFERENCES shops,
    PRIMARY KEY (user, shop)
);
-- A sequence, so that a shop has its id before it has its row.
CREATE TABLE IF NOT EXISTS shop_ids (id INTEGER PRIMARY KEY);

INSERT OR IGNORE INTO categories VALUES
    (1, NULL, 'Food'),
    (2, 1, 'Restaurants'), (3, 2, 'Noodles'), (4, 2, 'Pizza'),
    (5, 1, 'Cafés'), (6, 5, 'Coffee'), (7, 5, 'Tea'),
    (8, NULL, 'Leisure'),
    (9, 8, 'Sport'), (10, 9, 'Climbing'), (11, 9, 'Swimming');

WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
INSERT OR IGNORE INTO shops SELECT id, 'Shop ' || id FROM ids;
INSERT OR IGNORE INTO shop_ids SELECT id FROM shops;

INSERT OR IGNORE INTO favourites VALUES ('alice', 1), ('alice', 7), ('bob', 2);

COMMIT;
