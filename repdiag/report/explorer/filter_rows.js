// Runs when Show or Combination changes. page.py gives the names that are not defined here.
const inSubset = masks.data[subset.value]
const wanted = Number(combination.value) - 1  // the first choice is all of them
const total = inSubset.length
const shown = [...Array(total).keys()].filter(k => inSubset[k] && (wanted < 0 || masks.data.combination[k] === wanted))
const wrong = shown.filter(k => masks.data.wrong[k])
const right = shown.filter(k => masks.data.right[k])

dots.view.filter.indices = shown
crosses.view.filter.indices = wrong
faded.visible = shown.length < total
picked.text = ""

const number = n => n.toLocaleString("en")
let text = `Showing ${faded.visible ? number(shown.length) + " of" : "all"} ${number(total)} rows.`
if (right.length || wrong.length) {
  text += ` The model gets ${number(right.length)} right and ${number(wrong.length)} wrong.`
}
count.text = text
