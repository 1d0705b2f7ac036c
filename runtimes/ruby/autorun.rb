# frozen_string_literal: true

module Toolcell
  # Minitest and test-unit run their tests when Ruby exits, which a session never does. So they run
  # at the end of each step that defines some.
  module Autorun
    DEFINES_TESTS = /^\s*(class .*<.*(Test|Spec)|def test_|describe\b)/
    RUNS_TESTS = /\b(Minitest|AutoRunner|TestRunner)\.run\b/

    class << self
      # Exits, as Ruby would, if there are tests to run.
      def after(code)
        return unless minitest? || test_unit?
        return if !code.b.match?(DEFINES_TESTS) || code.b.match?(RUNS_TESTS)

        Kernel.exit([(::Minitest.run if minitest?), (::Test::Unit::AutoRunner.run if test_unit?)].none?(false))
      end

      private

      def minitest? = defined?(::Minitest.run) && ::Minitest.class_variable_get(:@@installed_at_exit)

      def test_unit? = defined?(::Test::Unit::AutoRunner) && ::Test::Unit::TestCase::DESCENDANTS.any?
    end
  end
end
