# frozen_string_literal: true

module Toolcell
  # The prose in a source's comments.
  module Comments
    FOR_PROGRAMS = /\A#(!|\s*(-\*-|(frozen_string_literal|(en)?coding|typed|warn_indent|rubocop):))/

    # YARD takes a parameter's types before or after its name.
    PARAM = /^@param +(?:\[(?<before>.*?)\] +)?(?<name>\p{Word}+):?(?: +\[(?<after>.*?)\])?(?<text>.*(?:\n +\S.*)*)/

    # The comment that ends just above a line.
    def self.above(path, line)
      earlier = File.file?(path) ? File.read(path).scrub.lines.first(line - 1).map(&:strip) : []
      comment = earlier.reverse.take_while { |text| text.start_with?("#") }.reverse
      comment.grep_v(FOR_PROGRAMS).map { |text| text.sub(/\A#+ ?/, "") }.join("\n")
    end

    # A comment up to its first YARD tag. Nil if there is nothing there.
    def self.summary(comment)
      summary = comment.split(/^@\w/, 2).first.to_s.strip
      summary unless summary.empty?
    end

    # The types and the description of each parameter that has a YARD tag.
    def self.parameters(comment)
      comment.scan(PARAM).to_h { |before, name, after, text| [name.to_sym, [before || after, text.split.join(" ")]] }
    end
  end
end
