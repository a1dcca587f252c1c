-- tower-cache-aside-postgres: version 1 of the schema `cache_aside`, for PostgreSQL 14 or later.
--
-- `Outbox::install` runs this file, and so can a migration tool. Running it again changes nothing.
-- It is stored data: once released it is never edited, and a change is a further file.
--
-- `watch` puts triggers on a table. They write what each statement invalidates to `outbox`, in the
-- writer's own transaction. A relay reads that, tells the cache, and deletes what is final.

CREATE SCHEMA IF NOT EXISTS cache_aside;
GRANT USAGE ON SCHEMA cache_aside TO PUBLIC;

CREATE OR REPLACE FUNCTION cache_aside.version() RETURNS integer
LANGUAGE sql IMMUTABLE AS 'SELECT 1';

-- A row is one of two things, and each has a wide form, in which `targets` is null.
--
--   guard   targets                                        tenants               the wide form
--   null    'key …', 'tag …', 'path …' and 'prefix …'      one for each target   clears `tenants`
--   a name  ids to add to that guard                       unused                admits every id
--
-- A null among the tenants stands for all of them.
CREATE TABLE IF NOT EXISTS cache_aside.outbox (
    namespace  text COLLATE "C" NOT NULL,
    id         bigint GENERATED ALWAYS AS IDENTITY,
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    guard      text,
    soft       boolean NOT NULL,
    tenants    text[] NOT NULL,
    targets    text[],
    -- The number of targets and their size, so that a relay can weigh a backlog without reading it.
    size       integer NOT NULL,
    bytes      integer NOT NULL,
    -- Why a row is wide, unless that was asked for.
    cause      text,
    PRIMARY KEY (namespace, id)
) WITH (
    -- Shortening the file would lock the writers out, and it soon grows again.
    vacuum_truncate = false,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000
);

-- Which relay works for a namespace. This only saves work: two at once do no harm.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_aside.relays (
    namespace  text COLLATE "C" PRIMARY KEY,
    holder     bigint NOT NULL,
    renewed_at timestamptz NOT NULL
);

CREATE OR REPLACE VIEW cache_aside.backlog AS
SELECT namespace, count(*) AS rows, clock_timestamp() - min(written_at) AS oldest
FROM cache_aside.outbox
GROUP BY namespace;

-- Watches live in the catalog alone, so they follow a renamed table and survive a schema-only dump.
CREATE OR REPLACE VIEW cache_aside.watches AS
SELECT tgrelid::regclass AS relation, obj_description(tgfoid, 'pg_proc')::jsonb AS arguments
FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
WHERE pronamespace = 'cache_aside'::regnamespace AND tgname LIKE '%\_insert'
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = tgrelid);

-- The only function that runs with its owner's rights, so that a writer needs none on the outbox.
-- It does not NOTIFY: that makes all commits take turns, and fails them if a listener is stuck or
-- the transaction is prepared.
CREATE OR REPLACE FUNCTION cache_aside.enqueue(
    namespace text, guard text, soft boolean, tenants text[], targets text[], cause text
) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO cache_aside.outbox (namespace, guard, soft, tenants, targets, size, bytes, cause)
    VALUES (
        namespace, guard, soft, tenants, targets, coalesce(cardinality(targets), 0),
        pg_column_size(tenants) + coalesce(pg_column_size(targets), 0), cause
    );
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION cache_aside.check_namespace(namespace text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(octet_length(namespace), 0) NOT BETWEEN 1 AND 128 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a namespace has 1 to 128 bytes';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION cache_aside.by_kind(keys text[], tags text[], paths text[], prefixes text[])
RETURNS TABLE (kind text, value text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'key ', pg_catalog.unnest(keys)
    UNION ALL SELECT 'tag ', pg_catalog.unnest(tags)
    UNION ALL SELECT 'path ', pg_catalog.unnest(paths)
    UNION ALL SELECT 'prefix ', pg_catalog.unnest(prefixes)
$$;

-- Invalidates when the caller's transaction commits. The arguments are plain text, not templates.
CREATE OR REPLACE FUNCTION cache_aside.invalidate(
    keys text[] DEFAULT NULL, tags text[] DEFAULT NULL,
    paths text[] DEFAULT NULL, prefixes text[] DEFAULT NULL,
    tenant text DEFAULT NULL, soft boolean DEFAULT false, namespace text DEFAULT 'default',
    everything boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    targets text[] := ARRAY(
        SELECT kind || value FROM cache_aside.by_kind(keys, tags, paths, prefixes)
        WHERE value IS NOT NULL
    );
BEGIN
    PERFORM cache_aside.check_namespace(namespace);
    IF everything THEN
        PERFORM cache_aside.enqueue(namespace, NULL, false, ARRAY[tenant], NULL, NULL);
    ELSIF targets <> '{}' THEN
        PERFORM cache_aside.enqueue(
            namespace, NULL, soft IS TRUE, array_fill(tenant, ARRAY[cardinality(targets)]), targets, NULL
        );
    END IF;
END $$;

-- Turns a template into an expression over the row `r`, which is null if a column that it names is.
CREATE OR REPLACE FUNCTION cache_aside.expression(relation regclass, template text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    piece text;
    wanted text;
    found_column pg_attribute;
    parts text[];
BEGIN
    IF coalesce(template, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a template is null or empty';
    END IF;
    FOR piece IN
        SELECT (regexp_matches(template, '[^{}]+|[{][{]|[}][}]|[{](?:"[^"]*"|[^{}"])+[}]|.', 'g'))[1]
    LOOP
        IF piece IN ('{', '}') THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the template %L has a stray %s', template, piece),
                HINT = 'Write {column} for a column, and {{ or }} for a brace.';
        ELSIF piece IN ('{{', '}}') THEN
            parts := parts || quote_literal(left(piece, 1));
        ELSIF left(piece, 1) <> '{' THEN
            parts := parts || quote_literal(piece);
        ELSE
            wanted := btrim(substr(piece, 2, length(piece) - 2));
            -- The name as it is written, or else as SQL would read it.
            SELECT * INTO found_column FROM pg_attribute
            WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
                AND (attname IN (wanted, lower(wanted)) OR wanted = '"' || replace(attname, '"', '""') || '"')
            ORDER BY attname = wanted DESC;
            IF NOT FOUND THEN
                RAISE undefined_column USING MESSAGE =
                    format('the template %L names the column %s, which %s lacks', template, wanted, relation);
            ELSIF (SELECT typcategory = 'A' FROM pg_type WHERE oid = found_column.atttypid) THEN
                RAISE datatype_mismatch USING MESSAGE =
                    format('the template %L names the column %s, which is an array', template, wanted);
            END IF;
            parts := parts || format('(r.%I::text COLLATE "C")', found_column.attname);
        END IF;
    END LOOP;
    RETURN array_to_string(parts, ' || ');
END $$;

-- The part of a trigger function that writes one row of the outbox, from a select list of a tenant
-- and a target. A guard gets what is in the new rows only, and an invalidation what is in either.
--
-- Whatever goes wrong makes the row wide, and does not fail the write. The row is written outside
-- the block that catches errors, since a block that writes uses up a subtransaction id.
CREATE OR REPLACE FUNCTION cache_aside.trigger_step(
    select_list text, namespace text, guard text, soft boolean, wide_tenant text
) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most CONSTANT integer := 200000;
    rows_of CONSTANT text := 'SELECT ' || select_list || ' FROM ';
    combine CONSTANT text := CASE WHEN guard IS NULL THEN ' UNION ' ELSE ' EXCEPT ' END;
    head CONSTANT text :=
        'SELECT array_agg(c.tenant), array_agg(c.target) INTO tenants, targets FROM (SELECT * FROM (';
    -- Nulls go before the limit applies, or a list that it cut short could look complete.
    tail CONSTANT text := format(') c (tenant, target) WHERE c.target IS NOT NULL LIMIT %s) c;', most + 1);
BEGIN
    RETURN format($step$
    targets := NULL;
    cause := NULL;
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            %1$s
        ELSIF TG_OP = 'UPDATE' THEN
            %2$s
        ELSIF TG_OP = 'INSERT' THEN
            %3$s
        ELSIF %5$L IS NOT NULL THEN
            NULL;
        ELSIF TG_OP = 'DELETE' THEN
            %4$s
        ELSE
            cause := 'it was truncated';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        cause := format('its watch failed, and has to be made again: %%s', SQLERRM);
        RAISE WARNING 'cache_aside: %%: %%', TG_RELID::regclass, cause;
    END;
    IF cardinality(targets) > %9$s THEN
        cause := 'one statement changed too much';
    END IF;
    IF cause IS NOT NULL THEN
        cause := format('%%s: %%s', TG_RELID::regclass, cause);
        written := cache_aside.enqueue(%6$L, %5$L, false, ARRAY[%8$s]::text[], NULL, cause);
    ELSIF targets IS NOT NULL THEN
        written := cache_aside.enqueue(%6$L, %5$L, %7$L, tenants, targets, NULL);
    END IF;$step$,
        head || rows_of || $sql$(SELECT NEW.*) r WHERE TG_OP <> 'DELETE'$sql$ || combine
            || rows_of || $sql$(SELECT OLD.*) r WHERE TG_OP <> 'INSERT'$sql$ || tail,
        head || rows_of || 'new_rows r' || combine || rows_of || 'old_rows r' || tail,
        head || 'SELECT DISTINCT ' || select_list || ' FROM new_rows r' || tail,
        head || 'SELECT DISTINCT ' || select_list || ' FROM old_rows r' || tail,
        guard, namespace, soft, wide_tenant, most
    );
END $$;

-- A table with its partitions and the tables that inherit from it, parents first.
CREATE OR REPLACE FUNCTION cache_aside.family(relation regclass)
RETURNS TABLE (member regclass, kind "char")
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree (oid, depth) AS (
        SELECT relation::oid, 0
        UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT oid::regclass, relkind FROM tree JOIN pg_class USING (oid) ORDER BY depth
$$;

CREATE OR REPLACE FUNCTION cache_aside.trigger_name(namespace text, event text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('cache_aside_%s_%s', left(encode(sha256(convert_to(namespace, 'UTF8')), 'hex'), 12), event)
$$;

-- Drops the trigger functions that no table uses any more.
CREATE OR REPLACE FUNCTION cache_aside.sweep() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unused regprocedure;
BEGIN
    FOR unused IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'cache_aside'::regnamespace AND proname LIKE 'watch\_%'
            AND pg_has_role(proowner, 'USAGE')
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = pg_proc.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
    END LOOP;
END $$;

-- Puts a trigger function on a table. What is in place already is left alone, and so takes no lock.
--
-- A statement trigger fires only for the table that the statement names, so each partition gets its
-- own. A partition that is made later has none, but PostgreSQL gives it a copy of its parent's row
-- trigger. That is slower, so it is turned off wherever the statement triggers are.
CREATE OR REPLACE FUNCTION cache_aside.attach(relation regclass, namespace text, handler regproc)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    it record;
BEGIN
    FOR it IN
        SELECT member, events, clause, cache_aside.trigger_name(namespace, event) AS name,
            CASE WHEN event = 'row' AND kind = 'r' THEN 'D' ELSE 'A' END AS state
        FROM cache_aside.family(relation) WITH ORDINALITY, (VALUES
            ('insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows'),
            ('update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
            ('delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows'),
            ('truncate', 'TRUNCATE', ''),
            ('row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW')
        ) triggers (event, events, clause)
        WHERE event <> 'row' OR (SELECT relkind = 'p' FROM pg_class WHERE oid = relation)
        ORDER BY ordinality
    LOOP
        IF NOT EXISTS (
            SELECT FROM pg_trigger WHERE (tgrelid, tgname, tgfoid) = (it.member, it.name, handler)
        ) THEN
            EXECUTE format(
                'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s()',
                it.name, it.events, it.member, it.clause, handler
            );
        END IF;
        -- ALWAYS includes the loaders that set `session_replication_role` to skip foreign keys.
        IF NOT EXISTS (
            SELECT FROM pg_trigger WHERE (tgrelid, tgname, tgenabled::text) = (it.member, it.name, it.state)
        ) THEN
            EXECUTE format(
                'ALTER TABLE %s %s TRIGGER %I',
                it.member, CASE it.state WHEN 'D' THEN 'DISABLE' ELSE 'ENABLE ALWAYS' END, it.name
            );
        END IF;
    END LOOP;
END $$;

-- From now on, each change to the table invalidates what the templates give for the old and the new
-- row. This replaces the table's earlier watch in the same namespace.
CREATE OR REPLACE FUNCTION cache_aside.watch(
    relation regclass,
    keys text[] DEFAULT NULL, tags text[] DEFAULT NULL,
    paths text[] DEFAULT NULL, prefixes text[] DEFAULT NULL,
    tenant text DEFAULT NULL, soft boolean DEFAULT false, namespace text DEFAULT 'default',
    guards text[] DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    arguments CONSTANT jsonb := jsonb_strip_nulls(jsonb_build_object(
        'keys', keys, 'tags', tags, 'paths', paths, 'prefixes', prefixes,
        'tenant', tenant, 'soft', soft, 'namespace', namespace, 'guards', guards
    ));
    tenant_sql text := 'NULL::text';
    targets_sql text;
    guard text;
    guard_parts text[];
    steps text := '';
    handler text;
BEGIN
    PERFORM cache_aside.check_namespace(namespace);
    IF relation IS NULL OR EXISTS (SELECT FROM cache_aside.family(relation) WHERE kind NOT IN ('r', 'p')) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not a table, or has a foreign table under it', relation);
    ELSIF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s can be written through its parent, so watch the parent', relation);
    ELSIF relation IN ('cache_aside.outbox'::regclass, 'cache_aside.relays'::regclass) THEN
        RAISE wrong_object_type USING MESSAGE = 'the outbox cannot watch itself';
    END IF;

    -- Guards come first: a page that was built on a rejection must be invalidated after the addition.
    FOREACH guard IN ARRAY coalesce(guards, '{}') LOOP
        guard_parts := regexp_match(guard, '^\s*([^={}]*[^={}\s])\s*=\s*(.*[{].*)$');
        IF guard_parts IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the guard %L is not of the form name={column}', guard);
        END IF;
        steps := steps || cache_aside.trigger_step(
            'NULL::text, ' || cache_aside.expression(relation, btrim(guard_parts[2])),
            namespace, guard_parts[1], false, 'NULL'
        );
    END LOOP;

    IF tenant IS NOT NULL THEN
        tenant_sql := cache_aside.expression(relation, tenant) || '::text';
    END IF;
    SELECT string_agg(format('%L || %s', kind, cache_aside.expression(relation, value)), ', ')
    INTO targets_sql FROM cache_aside.by_kind(keys, tags, paths, prefixes);
    IF targets_sql IS NOT NULL THEN
        steps := steps || cache_aside.trigger_step(
            format('%s, unnest(ARRAY[%s])', tenant_sql, targets_sql), namespace, NULL, soft IS TRUE,
            CASE WHEN strpos(tenant, '{') = 0 THEN tenant_sql ELSE 'NULL' END
        );
    ELSIF steps = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a watch needs keys, tags, paths, prefixes or guards';
    END IF;

    -- Each watch has a function of its own, because PostgreSQL keeps the plans of plain statements
    -- only. A plan serves statements of every size, so it must not compile code or size a hash
    -- table for the first one that it meets.
    PERFORM pg_advisory_xact_lock(hashtext('cache_aside'));
    handler := 'cache_aside.watch_' || left(encode(sha256(convert_to(steps, 'UTF8')), 'hex'), 24);
    IF NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regproc(handler)) THEN
        EXECUTE format(
            'CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql
             SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC
             SET jit = off SET enable_hashagg = off AS %L',
            handler,
            E'DECLARE tenants text[]; targets text[]; cause text; written boolean;\nBEGIN'
                || steps || E'\n    RETURN NULL;\nEND'
        );
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', handler, arguments);
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', handler);
    END IF;
    PERFORM cache_aside.attach(relation, namespace, handler::regproc);
    PERFORM cache_aside.sweep();
END $$;

-- Undoes `watch`, and says whether there was one.
CREATE OR REPLACE FUNCTION cache_aside.unwatch(relation regclass, namespace text DEFAULT 'default')
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    it record;
    was_watched boolean := false;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache_aside'));
    FOR it IN
        SELECT member, tgname FROM cache_aside.family(relation) JOIN pg_trigger ON tgrelid = member
        WHERE starts_with(tgname, cache_aside.trigger_name(namespace, '')) AND tgparentid = 0
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', it.tgname, it.member);
        was_watched := true;
    END LOOP;
    PERFORM cache_aside.sweep();
    RETURN was_watched;
END $$;

-- Said outright, for databases whose default privileges keep new functions private.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cache_aside TO PUBLIC;
