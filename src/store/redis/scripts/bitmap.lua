-- The layout of a guard's bitmap, as in `store/bitmap.rs`. This text stands after log.lua and
-- before each script that sets bits. A bitmap starts with 48 characters: 'B1', hashes (2 digits),
-- bytes (12), and the epoch (16, hex) and position (16) at which its rebuild began. The record of
-- an addition ends in the id's 10 bytes.
local HEADER = 48

local function header(key)
  local text = peek('GETRANGE', key, 0, HEADER - 1) or ''
  local hashes, bytes, began_epoch, began = string.match(text, '^B1(%d%d)(' .. string.rep('%d', 12)
    .. ')(' .. string.rep('%x', 16) .. ')(%d+)$')
  if hashes and redis.call('STRLEN', key) == HEADER + tonumber(bytes) then
    return {hashes = tonumber(hashes), bits = 8 * tonumber(bytes), epoch = began_epoch, began = tonumber(began)}
  end
end

local function set_bits(key, shape, record)
  local first, second = 0, 0
  for n = -10, -6 do
    first, second = first * 256 + string.byte(record, n), second * 256 + string.byte(record, n + 5)
  end
  for n = 0, shape.hashes - 1 do
    redis.call('SETBIT', key, digits(8 * HEADER + (first + n * second) % shape.bits), 1)
  end
end

