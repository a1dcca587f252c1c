-- Opens the log, and starts a new epoch if any part of it is lost or rolled back. This text stands
-- before each script that uses the log, and those number their own keys and arguments after these.
-- KEYS: 1 the state, a hash; 2 the log, records by position; 3 the register, processes by position;
--       4 the additions to guards again, which rebuilds need for longer than the log may keep them
-- ARGV: 1 the epoch and 2 the position that the caller has seen; 3 the epoch it saw end;
--       4 the epoch to start if need be; 5 the window in ms; 6 the log's capacity, and '?' if
--       the caller only invalidates; 7 the channel
local state, log, register, additions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local seen_epoch, seen = ARGV[1], tonumber(ARGV[2])
local window, capacity, channel = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7]
-- A process that only invalidates, such as a tool, takes the values that the last sync has
-- recorded. The first release records none, so its capacity is not known.
local guessed = false
if not capacity then
  local fleet = redis.pcall('HMGET', state, 'window', 'capacity')
  window, capacity = tonumber(fleet[1]) or window, tonumber(fleet[2])
  if not capacity then guessed, capacity = true, tonumber(string.sub(ARGV[6], 1, -2)) end
end

-- Some hosts refuse TIME in a script, so the state's TTL serves as the clock. It counts down from
-- LIFE.
local LIFE = 30 * 24 * 3600 * 1000
-- How many past heads the state keeps, each as a field 'after:<head>' that holds the next one.
local HEADS = 20000
-- How many of the latest additions to guards the log lists, on top of its capacity.
local LISTED = math.min(math.ceil(capacity / 4), 10000)

-- Lua's own conversion drops the digits of large numbers.
local function digits(number)
  return string.format('%.0f', number)
end

-- Reads a key of the wrong type as nothing.
local function peek(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, 'WRONGTYPE') then error(reply.err) end
  return false
end

-- A full Redis refuses a script's writes, unless the script has already run a command that deletes.
-- This one deletes nothing. Invalidations have to work on a full Redis, and the log's size is
-- capped.
peek('HDEL', state, '')

local saved = peek('HMGET', state,
  'epoch', 'base', 'touched', 'head', 'horizon', 'trimmed', 'settled', 'latest', 'oldest', 'heads') or {}
local epoch, base, touched = saved[1], tonumber(saved[2]), tonumber(saved[3])
local head, horizon, trimmed = tonumber(saved[4]), tonumber(saved[5]), tonumber(saved[6])
-- Until `settled`, a process that trusts its mirror may be missing from the register. By `latest`,
-- the window of every registered process has run out.
local settled, latest = tonumber(saved[7]), tonumber(saved[8])
local oldest, heads = tonumber(saved[9]), tonumber(saved[10])
local ttl = redis.call('PTTL', state)

-- Each sorted set holds the epoch as a member, so that an evicted one differs from an empty one.
local whole = epoch and base and touched and head and horizon and trimmed and settled and latest
  and oldest and heads and ttl > 0 and peek('ZSCORE', log, epoch) and peek('ZSCORE', register, epoch)
  and peek('ZSCORE', additions, epoch)
-- The caller's position was once the head of the log. If this log never had that head, writes were
-- lost, as in a failover.
local rolled_back = whole and (epoch == ARGV[3] or (epoch == seen_epoch and seen ~= head
  and seen > oldest and not redis.call('HGET', state, 'after:' .. ARGV[2])))

local now, stepped_back
if whole and not rolled_back then
  -- If Redis's clock steps back, `now` goes on from where it was, so that windows still run out.
  now = base + LIFE - ttl
  stepped_back, now = now < touched, math.max(now, touched)
  -- If no registered process has called for half a window, Redis may have been restored from a
  -- snapshot, whose register lacks live processes. Invalidations then wait one window. They also do
  -- after a step back, which hides how long the silence was.
  if (stepped_back or now - touched > window / 2) and redis.call('ZCARD', register) > 1 then
    settled = now + window
    redis.call('HSET', state, 'settled', digits(settled))
  end
  if now > touched then redis.call('HSET', state, 'touched', digits(now)) end
else
  epoch, now, head, horizon, trimmed, settled, latest, ttl = ARGV[4], 0, 0, 0, 0, window, 0, 0
  oldest, heads = 0, 0
  redis.call('UNLINK', state, log, register, additions)
  redis.call('ZADD', log, 0, epoch)
  redis.call('ZADD', additions, 0, epoch)
  redis.call('ZADD', register, '+inf', epoch)
  redis.call('HSET', state, 'epoch', epoch, 'touched', 0, 'head', 0, 'horizon', 0, 'trimmed', 0,
    'settled', digits(settled), 'latest', 0, 'oldest', 0, 'heads', 0)
  ring(channel, 'A')
end
if stepped_back or ttl < LIFE / 2 or ttl > LIFE then
  redis.call('HSET', state, 'base', digits(now))
  for _, key in ipairs({state, log, register, additions}) do redis.call('PEXPIRE', key, digits(LIFE)) end
end

-- Takes `count` new positions, and gives the one before them. The caller has to ring 'A'.
local function advance(count)
  local before = math.max(head, now * 1000 - 1)
  if heads < HEADS then
    heads = heads + 1
  else
    local field = 'after:' .. digits(oldest)
    oldest = tonumber(redis.call('HGET', state, field)) or head
    redis.call('HDEL', state, field)
  end
  local past = 'after:' .. digits(head)
  head = before + count
  redis.call('HSET', state, 'head', digits(head), past, digits(head), 'oldest', digits(oldest), 'heads', heads)
  return before
end

-- Adds records at the positions after `before`. Gives the position of the last one trimmed, if any.
local function add(key, limit, before, records)
  -- This caller does not know the fleet's capacity. A log that is longer than its own setting shows
  -- that the fleet's is larger, and must not be cut down.
  if guessed and key == log then limit = math.max(limit, redis.call('ZCARD', log) - 1) end
  local scored = {}
  for n, record in ipairs(records) do
    scored[2 * n - 1], scored[2 * n] = digits(before + n), record
  end
  redis.call('ZADD', key, unpack(scored))
  -- Rank 0 is the epoch. A lowered limit is reached in steps, to keep each call short.
  local excess = math.min(redis.call('ZCARD', key) - 1 - limit, #records + 1000)
  if excess <= 0 then return nil end
  local last = redis.call('ZRANGE', key, excess, excess, 'WITHSCORES')[2]
  redis.call('ZREMRANGEBYRANK', key, 1, excess)
  return tonumber(last)
end

local function append(records)
  local listed = math.min(redis.call('ZCARD', additions) - 1, LISTED)
  local last = add(log, capacity + listed, advance(#records), records)
  if last then
    trimmed, horizon = last, math.max(horizon, last)
    redis.call('HSET', state, 'trimmed', digits(trimmed), 'horizon', digits(horizon))
  end
end

local function records_after(key, position, count)
  return redis.call('ZRANGEBYSCORE', key, '(' .. digits(position), '+inf', 'WITHSCORES', 'LIMIT', 0, count)
end

local function forget(process)
  redis.call('ZREM', register, process)
  redis.call('HDEL', state, process)
end

-- Gives the time at which a process's window runs out. If it already has, removes the process
-- instead.
local function deadline(process)
  local at = tonumber(redis.call('HGET', state, process))
  if at and at > now then return at end
  forget(process)
end

-- The position of the slowest process that still trusts its mirror, and when that ends.
local function slowest()
  while true do
    local first = redis.call('ZRANGE', register, '0', '0', 'WITHSCORES')
    if first[1] == epoch then return head, now end
    local at = deadline(first[1])
    if at then return tonumber(first[2]), at end
  end
end

-- Tells the waiting writers how far every process has got, if the register can be relied on for
-- that.
local function ring_reached(position)
  ring(channel, now < settled and 'R' or string.format('R%s %.0f', epoch, position))
end

-- Moves a registered process forward, and rings if that moves the whole fleet.
local function move(process, from, to)
  redis.call('ZADD', register, digits(to), process)
  local reached = slowest()
  if reached > from then ring_reached(reached) end
end

-- The position that has half the capacity after it, or 0 while the log is shorter than that.
local function midpoint()
  local rank = -math.floor(capacity / 2) - 1
  return tonumber(redis.call('ZRANGE', log, rank, rank, 'WITHSCORES')[2]) or 0
end

