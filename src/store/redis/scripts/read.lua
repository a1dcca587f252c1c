-- Gives an entry, or tries for its lease.
-- KEYS: the entry; its lease
-- ARGV: the name of a rejected value, '*' for any, or '' for none; a token, or '' for no lease;
--       the lease's ms; the length of the longest value to give
-- Result: {value, its ms left (-1 without a TTL)} | {name, its ms left, length} of a longer value
--   | 0: missing | 1: granted | {the lease's ms left, its holder}
local entry, lease, rejected, token = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

-- Anything but a string under one of these keys counts as empty, and gets overwritten.
local function peek(...)
  local value = redis.pcall(...)
  if type(value) ~= 'table' then return value or '' end
  if not string.find(value.err, 'WRONGTYPE') then error(value.err) end
  return ''
end

local life = rejected == '*' and -2 or redis.call('PTTL', entry)
if life ~= -2 then
  local head = rejected ~= '' and peek('GETRANGE', entry, '0', '11')
  if not head or head .. string.rep('\0', 12 - #head) ~= rejected then
    -- One byte more than the limit shows a longer value, without the cost of asking every length.
    local value = peek('GETRANGE', entry, '0', ARGV[4])
    if #value <= tonumber(ARGV[4]) then return {value, life} end
    return {string.sub(value, 1, 12), life, redis.call('STRLEN', entry)}
  end
end
if token == '' then return 0 end

-- A full Redis refuses this, and can still tell who holds the lease.
local set = redis.pcall('SET', lease, token, 'NX', 'PX', ARGV[3])
if set and not set.err then return 1 end
local holder, left = peek('GET', lease), redis.call('PTTL', lease)
if holder == '' or left < 0 then
  holder = token
elseif string.sub(holder, 1, 16) ~= token then
  -- A token starts with its lease's ms. More are left only if Redis's clock has stepped back.
  local length = tonumber(string.sub(holder, 1, 7), 16) or 0
  if length > 0 and left > length then
    redis.pcall('PEXPIRE', lease, length)
    left = length
  end
  -- The '!' tells the holder that somebody waits, so it must publish when it is done.
  if #holder == 16 then redis.pcall('APPEND', lease, '!') end
  return {left, string.sub(holder, 1, 16)}
end
redis.call('SET', lease, holder, 'PX', ARGV[3])
return 1
