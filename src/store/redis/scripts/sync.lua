-- Registers a process for one more window at the position it has seen, and gives a page of the log.
-- KEYS: as log.lua
-- ARGV: 8 the process; 9 the position the page starts after, or -1 to skip to the head; 10 its size;
--       11 '1' to count the records
-- Result: epoch, head, horizon, the position with half the capacity after it or 0,
--         the epoch's age in ms, {record, position, ...} or false if the process skips to the head,
--         the number of records or 0
local process, after = ARGV[8], tonumber(ARGV[9])
local known = epoch == seen_epoch
local before = tonumber(redis.call('ZSCORE', register, process))
-- A process that is new to this epoch starts at the head. If it is registered already, this call may
-- be one that timed out and has arrived late, and whose reply nobody will apply.
local applied = known and seen or before or head

if not before then
  -- In a fleet that never invalidates, nothing else removes dead processes. Each newcomer checks a
  -- few, from a random place on, so that joining a large fleet costs no more than joining a small
  -- one.
  local CHECKED = 32
  local skippable = math.max(redis.call('ZCARD', register) - CHECKED, 1)
  local first = tonumber(string.sub(ARGV[4], -6), 16) % skippable
  for _, other in ipairs(redis.call('ZRANGE', register, first, first + CHECKED - 1)) do
    if other ~= epoch then deadline(other) end
  end
end
-- One more ms, since `now` is rounded down.
local runs_out = now + window + 1
redis.call('HSET', state, process, digits(runs_out), 'latest', digits(math.max(latest, runs_out)),
  'window', ARGV[5], 'capacity', ARGV[6])
if not before then
  redis.call('ZADD', register, digits(applied), process)
elseif before < applied then
  move(process, before, applied)
end

local continues = known and after >= trimmed
return {epoch, head, horizon, midpoint(), now,
  continues and (after < head and records_after(log, after, ARGV[10]) or {}),
  ARGV[11] == '1' and redis.call('ZCARD', log) - 1 or 0}
