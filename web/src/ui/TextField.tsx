interface Props {
  label: string;
  value: string;
  set(value: string): void;
  maxLength: number;
  required?: boolean;
}

export function TextField({ label, set, ...rest }: Props) {
  return (
    <label class="field">
      {label}
      <input
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        onInput={(event) => set(event.currentTarget.value)}
        {...rest}
      />
    </label>
  );
}
