-- Adds ids to a guard: to its live bitmap if it has one, to the log for the processes' copies of
-- the bitmap, and to the additions for rebuilds.
-- KEYS: 5 the live bitmap
-- ARGV: 8 how many additions are kept; 9... these additions' records
-- Result: 0
local live, records = KEYS[5], {unpack(ARGV, 9)}
local shape = header(live)
if shape then
  for _, record in ipairs(records) do set_bits(live, shape, record) end
  redis.call('PEXPIRE', live, digits(LIFE))
end
local before = advance(#records)
ring(channel, 'A')
add(log, math.huge, before, records)
local forgotten = add(additions, tonumber(ARGV[8]), before, records)
if forgotten then redis.call('HSET', state, 'forgotten', digits(forgotten)) end

-- Trimming the log's oldest records would invalidate entries, so older additions are removed
-- instead. A '>' (rebuilt) record replaces them, so a process that missed them loads the bitmap
-- again.
local last = redis.call('ZRANGE', additions, -LISTED - 1, -LISTED - 1, 'WITHSCORES')[2] or 0
local after = math.max(tonumber(redis.call('HGET', state, 'unlisted')) or 0, trimmed)
local page = redis.call('ZRANGEBYSCORE', additions, '(' .. digits(after), last, 'WITHSCORES',
  'LIMIT', 0, #records + 1000)
if #page == 0 then return 0 end
local unlisted, swaps = {}, {}
for n = 1, #page, 2 do
  unlisted[#unlisted + 1], swaps['>' .. string.sub(page[n], 2, 9)] = page[n], page[n + 1]
end
for swap, position in pairs(swaps) do redis.call('ZADD', log, 'GT', position, swap) end
redis.call('ZREM', log, unpack(unlisted))
redis.call('HSET', state, 'unlisted', page[#page])
return 0
