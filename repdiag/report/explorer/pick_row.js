// Runs on a tap or a click, and describes the nearest shown row under the plot.
// page.py gives the names that are not defined here.
const REACH = 30  // pixels, about a fingertip
const data = points.data
const xScale = plot.inner_width / (plot.x_range.end - plot.x_range.start)
const yScale = plot.inner_height / (plot.y_range.end - plot.y_range.start)

let nearest = null
let least = REACH
for (const k of dots.view.filter.indices ?? data.x.keys()) {
  const distance = Math.hypot((data.x[k] - cb_obj.x) * xScale, (data.y[k] - cb_obj.y) * yScale)
  if (distance <= least) {
    nearest = k
    least = distance
  }
}

function cell(column) {
  const value = data[column][nearest]
  if (column === "error") return isNaN(value) ? "not scored" : value.toPrecision(3)
  return String(value).replace(/[&<>"']/g, char => `&#${char.charCodeAt(0)};`)
}

const style = "border-left:4px solid #0072B2;padding-left:8px"
picked.text = nearest === null ? "" :
  `<div class="picked" style="${style}">${template.replace(/@(\w+)/g, (_, column) => cell(column))}</div>`
// On a phone, the description may be below the edge of the screen. It is laid out by the next frame.
if (nearest !== null) {
  requestAnimationFrame(() => Bokeh.index.find_one(picked).el.scrollIntoView({block: "nearest"}))
}
