-- A fast path for acknowledge.lua. This text stands before log.lua, so the usual case skips all of
-- that: every process acknowledges every append, and only the slowest has to publish anything. In
-- any other case, and after any error, this changes nothing and the rest of the script runs.
-- KEYS, ARGV, Result: as acknowledge.lua
do
  local saved = redis.pcall('HMGET', KEYS[1], 'epoch', 'head', 'after:' .. ARGV[2])
  if saved[1] == ARGV[1] and (saved[2] == ARGV[2] or saved[3]) then
    local slowest = redis.pcall('ZRANGE', KEYS[3], '0', '0')[1]
    if slowest and slowest ~= ARGV[8]
      and type(redis.pcall('ZADD', KEYS[3], 'XX', 'GT', ARGV[2], ARGV[8])) == 'number' then
      return 0
    end
  end
end

