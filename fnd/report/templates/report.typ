// The document arrives as JSON, so none of its strings is ever read as markup.
#let report = json(bytes(sys.inputs.document))
#set document(title: report.title, date: none)
#set page(paper: "a4", margin: 2cm, numbering: "1")
#set text(size: 10pt)
#show heading: set block(above: 1.5em, below: 0.8em)

#let render-caption(item) = text(size: 9pt, [*#item.kind #item.number.* #item.caption])
// A long string without spaces, such as a URL, may break after any character.
#let insert-break-points(string) = string.replace(regex("\S{24,}"), match => match.text.clusters().join(sym.zws))

#let render-table(item) = {
  let render-cell(entry) = {
    text(weight: if entry.is_bold { "bold" } else { "regular" }, insert-break-points(entry.text))
    if entry.note != "" [\ #text(size: 6.5pt, fill: luma(70), entry.note)]
  }
  let has-prose = "prose" in item.column_types
  set text(size: 8pt)
  set par(leading: 0.4em)
  block(breakable: has-prose or item.rows.len() > 16, above: 1.5em, below: 1.5em, {
    block(sticky: true, below: 0.8em, render-caption(item))
    table(
      columns: item.column_types.zip(item.widths).map(((column-type, width)) =>
        if column-type == "prose" or (not has-prose and column-type == "number") { width * 1fr + if has-prose { 0fr } else { 1fr } } else { auto }),
      align: item.column_types.map(column-type => if column-type == "number" { right } else { left }),
      stroke: none,
      inset: (x, _) => (left: if x > 0 and item.column_types.at(x) != "number" and item.column_types.at(x - 1) == "number" { 10pt } else { 4pt }, right: 4pt, y: 3pt),
      fill: (_, y) => if y > 0 and calc.even(y) { luma(246) },
      table.header(table.hline(stroke: 0.8pt), ..item.headings.map(lines => strong(lines.join(linebreak()))), table.hline(stroke: 0.4pt)),
      ..item.rows.flatten().map(entry => table.cell(breakable: false, render-cell(entry))),
      table.hline(stroke: 0.8pt),
    )
  })
}

// A table with a heading for each group of rows, or with a line of details under each row.
#let render-body-table(item) = {
  let indices = range(item.columns.len()).filter(index => index not in (item.group_column, item.detail_column))
  let is-number(index) = item.column_types.at(index) == "number" or (item.is_plain and index > 0)
  let render-note(entry) = text(size: 7pt, weight: "regular", fill: luma(70), entry.note)
  let render-cell(entry, index) = {
    text(weight: if entry.is_bold { "bold" } else { "regular" }, insert-break-points(entry.text))
    if not item.is_plain {
      if entry.note != "" [\ #render-note(entry)]
    } else if item.rows.any(row => row.at(index).note.starts-with("±")) {
      box(width: 2.9em, align(left, [~#render-note(entry)]))
    } else if entry.note != "" {
      [ #render-note(entry + (note: "(" + entry.note + ")"))]
    }
  }
  let span(content, ..options) = table.cell(colspan: indices.len(), align: left, breakable: false, ..options, content)
  let cells = ()
  for (row-index, row) in item.rows.enumerate() {
    let separator = if row-index > 0 { (table.hline(stroke: 0.3pt + luma(170)),) } else { () }
    if item.group_column != none {
      let group = row.at(item.group_column)
      if row-index == 0 or group.text != item.rows.at(row-index - 1).at(item.group_column).text {
        cells.push(table.header(level: 2, span(fill: luma(240), [#emph(insert-break-points(group.text)) #h(0.5em) #render-note(group)])))
      }
    }
    if item.detail_column != none { cells += separator }
    cells += indices.map(index => table.cell(breakable: false, render-cell(row.at(index), index)))
    if item.detail_column != none {
      let details = [#emph(item.columns.at(item.detail_column) + ":") #insert-break-points(row.at(item.detail_column).text)]
      cells.push(span(inset: (left: 12pt, right: 4pt, top: 2pt, bottom: 5pt), details))
    }
  }
  set text(size: 8pt)
  set par(leading: 0.45em)
  block(breakable: item.rows.len() > 6, above: 1.5em, below: 1.5em, {
    block(sticky: true, below: 0.8em, render-caption(item))
    table(
      columns: indices.map(index => if indices.len() > 6 { if index == 0 { 1fr } else { auto } } else if index == 0 and item.is_plain { 3fr } else { 1fr }),
      align: (x, y) => (if is-number(indices.at(x)) { right } else { left }) + (if y == 0 { bottom } else { top }),
      stroke: none,
      inset: (x: 4pt, y: if item.is_plain { 2.6pt } else { 3.5pt }),
      table.header(
        table.hline(stroke: 0.8pt),
        ..indices.map(index => strong(item.headings.at(index).map(insert-break-points).join(linebreak()))),
        table.hline(stroke: 0.4pt),
      ),
      ..cells,
      table.hline(stroke: 0.8pt),
    )
  })
}

#text(size: 19pt, weight: "bold", report.title) \
#text(fill: luma(80), report.subtitle)

#if report.blocks.any(item => item.part == "appendix") { outline(depth: 2, indent: 1em) }

#for item in report.blocks {
  if item.kind == "Heading" {
    heading(level: item.level, item.text)
  } else if item.kind == "Paragraph" and item.is_highlighted {
    block(fill: rgb("eef5fa"), inset: 8pt, width: 100%, item.text)
  } else if item.kind == "Paragraph" {
    par(item.text)
  } else if item.kind == "BulletList" {
    list(tight: false, ..item.items)
  } else if item.kind == "Code" {
    block(fill: luma(244), inset: 6pt, width: 100%, raw(item.text, block: true))
  } else if item.kind == "Table" and (item.is_plain or item.detail_column != none) {
    render-body-table(item)
  } else if item.kind == "Table" {
    render-table(item)
  } else {
    block(breakable: false, above: 1.5em, below: 1.5em, {
      image("/figures/" + item.name + ".pdf", width: 100%, alt: item.caption)
      render-caption(item)
    })
  }
}
