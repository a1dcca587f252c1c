-- Describes the log and the register. Unlike the scripts that open the log, it changes nothing.
-- KEYS: as log.lua
-- Result: false if there is no whole log; else epoch, head, the epoch's age in ms, horizon, the
--   number of records, the oldest one's position or false, the fleet's window and capacity or false,
--   {{process, microseconds since the first record that it lacks, ms left of its window}, ...}
local state, log, register, additions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- As in log.lua.
local LIFE = 30 * 24 * 3600 * 1000

local saved = redis.call('HMGET', state, 'epoch', 'base', 'touched', 'head', 'horizon', 'window', 'capacity')
local epoch, ttl = saved[1], redis.call('PTTL', state)
if not (epoch and saved[2] and saved[3] and saved[4] and saved[5] and ttl > 0) then return false end
for _, key in ipairs({log, register, additions}) do
  if not redis.call('ZSCORE', key, epoch) then return false end
end
local now, head = math.max(tonumber(saved[3]), saved[2] + LIFE - ttl), tonumber(saved[4])

-- The last member of the register is the epoch, and so is the first of the log.
local processes, registered = {}, redis.call('ZRANGE', register, 0, -2, 'WITHSCORES')
for n = 1, #registered, 2 do
  local process, applied = registered[n], tonumber(registered[n + 1])
  local left = (tonumber(redis.call('HGET', state, process)) or 0) - now
  local unseen = applied < head
    and (tonumber(redis.call('HGET', state, string.format('after:%.0f', applied))) or applied)
  local lag = unseen and math.max(now * 1000 - unseen, 0) or 0
  if left > 0 then processes[#processes + 1] = {process, lag, left} end
end
local oldest = tonumber(redis.call('ZRANGE', log, 1, 1, 'WITHSCORES')[2]) or false
return {epoch, head, now, tonumber(saved[5]), redis.call('ZCARD', log) - 1, oldest,
  tonumber(saved[6]) or false, tonumber(saved[7]) or false, processes}
