// Runs as the page opens, and when Site, Step or Colour by changes. page.py gives the names that are not defined here.
const view = views[Number(site.value)][Number(step.value)]
// The last choice of colour is the row error, which each view has its own of.
const colouring = colourings[Number(colour.value)] ?? view.by_error

mapper.setv({palette: colouring.palette, low: colouring.low, high: colouring.high})
points.data = {...points.data, ...view.columns, value: colouring.values ?? view.columns.error}
legend.text = colouring.legend
caption.text = view.caption
plot.below[0].axis_label = view.axes[0]
plot.left[0].axis_label = view.axes[1]
if (cb_obj === site || cb_obj === step) {
  picked.text = ""
  plot.reset.emit()
}
