# frozen_string_literal: true

module Toolcell
  # Runs a tool's setup method once, and forks each call from what it left.
  module Setup
    # Ruby's own seeds have 128 bits. A shorter one was chosen by the tool, which wants that sequence.
    CHOSEN_SEED_BITS = 80
    HAS_HEAPS = GC.respond_to?(:stat_heap)
    STRING_OVERHEAD = 25 # Bytes of a slot that a string's header and terminator take.
    SEED = Random.instance_method(:initialize)

    class << self
      # Returns only in a call's child, with the entry point.
      def run(request)
        entry = load_tool(request)
        generators = ObjectSpace.each_object(Random).select { |each| reseed?(each) }
        Shutdown.start_afresh
        fill_free_slots
        WarmParent.settle_heap
        request.reply("value", "null")
        WarmParent.fork_from_setup
        Random.srand
        generators.each { |each| SEED.bind_call(each) }
        Shutdown.note_open_files
        entry
      end

      private

      def load_tool(request)
        usual = Signal.trap("INT", "DEFAULT")
        Interrupts.new("setup").allow do
          Kernel.load(request.source)
          EntryPoint.setup(request).call
          EntryPoint.find(request)
        end
      ensure
        Signal.trap("INT", usual)
      end

      # A call would make its objects in the gaps between setup's, and so copy a page for every few.
      # Compacting would close them too, but not every C extension survives it.
      def fill_free_slots
        GC.start
        was_disabled = GC.disable
        @fillers = []
        slot_sizes.each do |heap, size|
          full = pages(heap)
          # The count bounds this if another Ruby puts such strings in another heap.
          GC.stat(:heap_free_slots).times do
            break if pages(heap) != full

            @fillers << ("x" * (size - STRING_OVERHEAD))
          end
        end
        GC.enable unless was_disabled
      end

      # From Ruby 3.2, objects of each size have a heap of their own.
      def slot_sizes = HAS_HEAPS ? GC.stat_heap.transform_values { |heap| heap[:slot_size] } : { 0 => 40 }

      def pages(heap) = HAS_HEAPS ? GC.stat_heap(heap, :heap_eden_pages) : GC.stat(:heap_eden_pages)

      def reseed?(generator) = !generator.frozen? && generator.seed.bit_length > CHOSEN_SEED_BITS
    end
  end
end
