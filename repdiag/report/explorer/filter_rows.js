// Runs as the page opens, and when Show or Combination changes. page.py gives the names that are not defined here.
const inSubset = subsets[Number(subset.value)]
const wanted = Number(combination.value) - 1  // the first choice is all of them
const total = inSubset.length
const shown = [...Array(total).keys()].filter(k => inSubset[k] && (wanted < 0 || combinationOf[k] === wanted))

dots.view.filter.indices = shown
crosses.view.filter.indices = shown.filter(k => wrong[k])
faded.visible = shown.length < total
picked.text = ""

const number = n => n.toLocaleString("en")
const tally = rows => `${number(rows.filter(k => right[k]).length)} right and ${number(rows.filter(k => wrong[k]).length)} wrong`
let text = `Showing ${faded.visible ? number(shown.length) + " of" : "all"} ${number(total)} rows.`
if (shown.some(k => right[k] || wrong[k])) {
  const sides = [...new Set(shown.map(k => points.data.status[k]))].sort()
  const bySide = sides.map(side => `${side}: ${tally(shown.filter(k => points.data.status[k] === side))}`)
  text += ` The model gets ${tally(shown)}${sides.length > 1 ? ` (${bySide.join("; ")})` : ""}.`
}
count.text = text
