# frozen_string_literal: true

module Toolcell
  # Tells, without making its JSON, that a step's value is too large to return, and shows its start.
  module LargeValues
    MAX_DEPTH = 100
    SHOWN_DEPTH = 2
    SHOWN_ITEMS = 10
    SHOWN_CHARACTERS = 200

    class << self
      # Nil unless the value's JSON must be over `limit` bytes.
      def preview(value, limit)
        brief(value, 0) if Kernel.catch(self) { left(value, limit, 0).negative? }
      end

      private

      # What is left of `room` after the least that the JSON can take.
      def left(value, room, depth)
        Kernel.throw(self, room.negative?) if room.negative? || depth > MAX_DEPTH # It may have a cycle.
        case value
        when String, Symbol then return room - value.size - 2
        when Integer then return room - (value.bit_length * 3 / 10)
        when Hash, Struct
          value.each_pair { |key, item| room = left(item, left(key, room - 2, depth + 1), depth + 1) }
        when Array, Set then value.each { |item| room = left(item, room - 1, depth + 1) }
        end
        room - 1
      end

      def brief(value, depth)
        case value
        when String then "#{value[0, SHOWN_CHARACTERS].inspect}#{"..." if value.size > SHOWN_CHARACTERS}"
        when Hash, Struct
          "{#{some(value.to_h, depth) { |pair| pair.map { |part| brief(part, depth + 1) }.join("=>") }}}"
        when Array, Set then "[#{some(value, depth) { |item| brief(item, depth + 1) }}]"
        else value.inspect
        end
      end

      def some(items, depth, &show)
        shown = items.first(depth < SHOWN_DEPTH ? SHOWN_ITEMS : 0).map(&show)
        [*shown, *("... #{items.size} in all" if items.size > shown.size)].join(", ")
      end
    end
  end
end
