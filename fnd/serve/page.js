const getElement = (selector) => document.querySelector(selector);
const TIMEOUT_SECONDS = 30;
const languageCode = {{ language_code | tojson }};
const isFakeOrReal = {{ is_fake_or_real | tojson }};
const classNames = {{ card.corpus.classes | tojson }};
const classThresholds = {{ card.class_thresholds | tojson }};
let activeController = null;

function formatProbability(probability, minPercent = 0.1, maxPercent = 99.9) {
  const percent = Math.min(maxPercent, Math.max(minPercent, 100 * probability)).toFixed(1);
  return `${probability > 0.999 ? "over " : probability < 0.001 ? "under " : ""}${percent}%`;
}

function appendBar(table, name, annotation, fraction, styleClass) {
  const row = table.insertRow();
  const [nameCell, annotationCell, barCell] = [row.insertCell(), row.insertCell(), row.insertCell()];
  nameCell.textContent = name;
  annotationCell.textContent = annotation;
  annotationCell.className = barCell.className = styleClass;
  barCell.appendChild(document.createElement("div")).style.width = `${100 * fraction}%`;
}

function renderProbabilities(prediction) {
  if (classThresholds?.length === 2) getElement("#threshold").textContent = formatProbability(classThresholds[1]);
  if (isFakeOrReal) {
    getElement("#label").className = prediction.label;
    // Without a tuned threshold, rounding must not give 50.0%, which belongs to neither label.
    const percentRange = classThresholds ? [] : prediction.label === "fake" ? [50.1, 99.9] : [0.1, 49.9];
    getElement("#probability").textContent = formatProbability(prediction.p_fake, ...percentRange);
    return;
  }
  // Of two classes, only the second has a probability in the response.
  const probabilities = classNames.map((name) => [name, prediction[`p_${name}`] ?? 1 - prediction[`p_${classNames[1]}`]]);
  getElement("#classes").replaceChildren();
  for (const [name, probability] of probabilities.sort((left, right) => right[1] - left[1])) {
    appendBar(getElement("#classes"), name, formatProbability(probability), probability, "");
  }
}

function renderExplanation({ label, explanation }) {
  getElement("#weights").hidden = !explanation;
  if (!explanation) return;
  const { alternative, prior, terms, other_term_count, other_weight, log_odds, threshold } = explanation;
  getElement("#positive-class").textContent = label;
  getElement("#negative-class").textContent = alternative;
  const rows = [["Prior", prior], ...terms.map(({ term, weight }) => [`“${term}”`, weight])];
  if (other_term_count) rows.push([`${other_term_count} other ${other_term_count > 1 ? "terms" : "term"}`, other_weight]);
  if (threshold) rows.push(["Tuned threshold", -threshold]);
  rows.push(["Total", log_odds - threshold]);
  const maxWeight = Math.max(...rows.map(([, weight]) => Math.abs(weight))) || 1;
  getElement("#terms").replaceChildren();
  for (const [name, weight] of rows) {
    const [fakeOrReal, forOrAgainst, sign] = weight >= 0 ? [label, "for", "+"] : [alternative, "against", "−"];
    const direction = isFakeOrReal ? fakeOrReal : forOrAgainst;
    appendBar(getElement("#terms"), name, `${sign}${Math.abs(weight).toFixed(2)} ${direction}`, Math.abs(weight) / maxWeight, direction);
  }
}

function renderPrediction({ predictions: [prediction], milliseconds }) {
  if (prediction.label === null) throw new Error("The text is blank.");
  getElement("#no-verdict").hidden = !prediction.low_coverage;
  getElement("#answer").hidden = Boolean(prediction.low_coverage);
  getElement("#coverage").hidden = prediction.known_fraction === null;
  getElement("#known-fraction").textContent = `${Math.floor(100 * prediction.known_fraction)}%`;
  getElement("#label").textContent = prediction.label;
  getElement("#time").textContent = milliseconds.toFixed(milliseconds < 10 ? 2 : 0);
  renderProbabilities(prediction);
  renderExplanation(prediction);
  getElement("#result").hidden = false;
}

async function fetchPrediction(text, signal) {
  const body = new Blob([JSON.stringify({ texts: [text.toWellFormed()], explain: true })], { type: "application/json" });
  if (body.size > {{ max_body_bytes }}) throw new Error("The text is too long. Paste one article at a time.");
  const response = await fetch("api/predict", { method: "POST", body, signal }).catch(() => {
    throw new Error("The server does not respond. Is it still running?");
  });
  // The error pages of uvicorn and of proxies are not JSON.
  const content = await response.json().catch(() => null);
  if (response.ok && content?.predictions) return content;
  if (typeof content?.detail === "string") throw new Error(content.detail);
  const problem = response.status === 503 ? "is busy" : "gave no valid answer";
  throw new Error(`The server ${problem} (status ${response.status}). Try again shortly.`);
}

/** Cancel the pending request, if any, and show `errorMessage` instead of a result. */
function resetOutput(errorMessage = "") {
  activeController?.abort();
  getElement("#result").hidden = true;
  getElement("#progress").textContent = "";
  getElement("#error").textContent = errorMessage;
}

if (languageCode) getElement("#language").textContent = new Intl.DisplayNames("en", { type: "language" }).of(languageCode);
getElement("#text").addEventListener("input", () => resetOutput());
// The button stays enabled during a request, since a disabled element loses the focus.
getElement("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  resetOutput();
  const { signal } = (activeController = new AbortController());
  const timer = setTimeout(() => {
    if (!signal.aborted) resetOutput(`The server did not answer within ${TIMEOUT_SECONDS} seconds. Try again.`);
  }, 1000 * TIMEOUT_SECONDS);
  getElement("#progress").textContent = "Checking…";
  try {
    const content = await fetchPrediction(getElement("#text").value, signal);
    signal.throwIfAborted();
    getElement("#progress").textContent = "";
    renderPrediction(content);
  } catch (error) {
    if (!signal.aborted) resetOutput(error.message);
  } finally {
    clearTimeout(timer);
  }
});
