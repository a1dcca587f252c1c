-- Gives entries, or tries for their leases.
-- KEYS: an entry and its lease, for each read
-- ARGV: for each read, the name of a rejected value or ''; a token or '' for no lease; the lease's ms.
--       Then '1' to give '' for each value, because the caller's next command fetches them.
-- Result: two items for each read, but for the last ones if the values so far are large:
--   value, its ms left (-1 without a TTL) | 0, 0: missing | 1, 0: granted | {holder}, its ms left
--   | an error, 0: the lease could not be written
local without_values = ARGV[#ARGV] == '1'
local call, result, room = redis.pcall, {}, 512 * 1024

-- Anything but a string under one of these keys counts as empty, and gets overwritten.
local function peek(...)
  local value = call(...)
  if type(value) ~= 'table' then return value end
  if not string.find(value.err, 'WRONGTYPE') then error(value.err) end
end

local function is_named(entry, name)
  local head = peek('GETRANGE', entry, 0, 11) or ''
  return head .. string.rep('\0', 12 - #head) == name
end

local function read(entry, lease, rejected, token, ms)
  local life = redis.call('PTTL', entry)
  if life ~= -2 and (rejected == '' or not is_named(entry, rejected)) then
    local value = not without_values and peek('GET', entry) or ''
    room = room - #value
    return value, life
  end
  if token == '' then return 0, 0 end
  local holder = peek('GET', lease)
  local left = holder and redis.call('PTTL', lease)
  if holder and left >= 0 and string.sub(holder, 1, 16) ~= token then
    -- The mark tells the holder that somebody waits for the doorbell.
    if #holder == 16 then call('APPEND', lease, '!') end
    return {string.sub(holder, 1, 16)}, left
  end
  -- A refusal, as from a full Redis, must not fail the other reads.
  local set = call('SET', lease, holder and left >= 0 and holder or token, 'PX', ms)
  return set.err and set or 1, 0
end

for n = 1, #KEYS / 2 do
  result[2 * n - 1], result[2 * n] =
    read(KEYS[2 * n - 1], KEYS[2 * n], ARGV[3 * n - 2], ARGV[3 * n - 1], ARGV[3 * n])
  if room < 0 then break end
end
return result
